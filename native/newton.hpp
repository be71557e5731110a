// Whole passes of Newton's method over whitened rows with few columns, for the commonest losses.
// A tile of rows goes from its residuals to its cross-products without leaving the cache.
#pragma once
#include "rowwise.hpp"
#include "tile.hpp"

namespace riskfit {
namespace {

constexpr Index strip_rows = 96;

// Some rows: their columns, which are read in place, and their losses' derivatives after a step.
class Strip {
   public:
    explicit Strip(const HeldRows& held) : held_(held), last_((held.columns + 5) * strip_rows) {}

    bool advance(bool with_values) {
        start += strip_rows;
        count = smaller(strip_rows, held_.rows - start);
        if (count <= 0) return false;
        pitch = held_.rows, columns = held_.dense + start;
        const double* own[5] = {held_.residuals, held_.weights, held_.distances, held_.observed, held_.targets};
        for (const double*& array : own) array += start;
        if (count < strip_rows) {
            // The last row is repeated with no weight, which keeps every term finite.
            auto padded = [&](Index j, const double* from) {
                for (Index i = 0; i < strip_rows; ++i) last_[j * strip_rows + i] = from[smaller(i, count - 1)];
                return last_ + j * strip_rows;
            };
            for (Index j = 0; j < held_.columns; ++j) padded(j, columns + j * pitch);
            for (Index k = 0; k < 5; ++k) own[k] = padded(held_.columns + k, own[k]);
            clear(last_ + (held_.columns + 1) * strip_rows + count, strip_rows - count);
            pitch = strip_rows, columns = last_;
        }
        weights = own[1], distances = own[2];
        step(own[0]);
        differentiate(own[3], own[4], with_values);
        return true;
    }

    Index start = -strip_rows, count = 0, pitch = 0;
    const double *columns = nullptr, *weights = nullptr, *distances = nullptr;
    alignas(64) double residuals[strip_rows], values[strip_rows] = {}, slopes[strip_rows], curvatures[strip_rows],
        secants[strip_rows];

   private:
    void step(const double* from) {
        for (Index i = 0; i < strip_rows; i += 4 * lanes) {
            Vec r[4];
            UNROLL for (int v = 0; v < 4; ++v) r[v] = load(from + i + v * lanes) - held_.constant;
            for (Index j = 0; j < held_.columns; ++j) {
                const double* column = columns + j * pitch + i;
                const Vec factor = splat(-held_.step[j]);
                UNROLL for (int v = 0; v < 4; ++v) {
                    if (v * lanes % 8 == 0) fetch(reinterpret_cast<const char*>(column), 2 * strip_rows + v * lanes);
                    r[v] = multiply_add(load(column + v * lanes), factor, r[v]);
                }
            }
            UNROLL for (int v = 0; v < 4; ++v) store(residuals + i + v * lanes, r[v]);
        }
    }

    // Each case is the `derivatives` of a shape in solvers/shapes.py.
    void differentiate(const double* observed, const double* targets, bool with_values) {
        const Shape shape = held_.shape;
        const Vec floor = splat(shape.least_curvature);
        auto put = [&](Index i, Vec value, Vec slope, Vec curvature, Vec secant) __attribute__((always_inline)) {
            store(values + i, value), store(slopes + i, slope), store(curvatures + i, curvature), store(secants + i, secant);
        };
        switch (shape.kind) {
            case Shape::huber:
                for (Index i = 0; i < strip_rows; i += lanes) {
                    const double delta = shape.parameter, rate = shape.steepness;
                    const Vec r = load(residuals + i) * rate, slope = clamped(r, splat(-delta), splat(delta));
                    put(i, slope * (r - slope * 0.5) * (1 / rate), slope, (slope == r ? splat(1) : floor) * rate,
                        magnitude(slope) * rate / larger(magnitude(r), splat(shape.width)));
                }
                break;
            case Shape::pinball:
                for (Index i = 0; i < strip_rows; i += lanes) {
                    const double half = shape.steepness / 2, tilt = shape.steepness * (shape.parameter - 0.5);
                    const Vec r = load(residuals + i), size = root(r * r + shape.width * shape.width);
                    const Vec inverse = 1 / size, share = shape.width * inverse;
                    put(i, size * half + tilt * r, r * inverse * half + tilt, share * share * inverse * half, inverse * half);
                }
                break;
            case Shape::logistic:
                for (Index i = 0; i < strip_rows; i += lanes) store(secants + i, load(targets + i) - load(residuals + i));
                logistic(secants, observed, strip_rows, with_values ? values : nullptr, slopes, curvatures);
                for (Index i = 0; i < strip_rows; i += lanes)
                    store(curvatures + i, larger(floor, load(curvatures + i))), store(secants + i, magnitude(load(slopes + i)));
                break;
            case Shape::poisson:
                for (Index i = 0; i < strip_rows; i += lanes) {
                    const Vec r = load(residuals + i), y = load(observed + i), mean = exponential(load(targets + i) - r);
                    const Vec slope = 2 * (y - mean);
                    put(i, larger(Vec{}, 2 * y * r - slope), slope, larger(floor, 2 * mean), magnitude(slope));
                }
        }
    }

    const HeldRows held_;
    Scratch<double> last_;
};

// The lower triangle of sums of left[r] * right[c], kept in separate lanes until it is written.
// `left` has `height` rows to fill, and `right` has `width`, which is that or one fewer.
class StripGram {
   public:
    StripGram(Index height, Index width)
        : height_(height), width_(width), size_(round_up(height, 3)), totals_(size_ * size_), left(size_ * strip_rows) {}

    void add(const double* right, Index pitch) {
        for (Index r = 0; r < height_; r += 3)
            for (Index c = 0; c <= r && c < width_; c += 3) {
                const double *a = left + r * strip_rows, *b[3];
                UNROLL for (int k = 0; k < 3; ++k) b[k] = right + smaller(c + k, width_ - 1) * pitch;
                Vec total[3][3] = {};
                for (Index i = 0; i < strip_rows; i += lanes) {
                    const Vec x[3] = {load(a + i), load(a + strip_rows + i), load(a + 2 * strip_rows + i)};
                    UNROLL for (int k = 0; k < 3; ++k) {
                        Vec y = load(b[k] + i);
                        // Keeps the compiler from loading it again for each product.
#ifdef __FMA__
                        asm("" : "+v"(y));
#endif
                        UNROLL for (int j = 0; j < 3; ++j) total[j][k] = multiply_add(x[j], y, total[j][k]);
                    }
                }
                UNROLL for (int j = 0; j < 3; ++j)
                    UNROLL for (int k = 0; k < 3; ++k) totals_[(r + j) * size_ + c + k] += total[j][k];
            }
    }

    void write(double* out, Index pitch) const {
        for (Index r = 0; r < height_; ++r)
            for (Index c = 0; c <= r && c < width_; ++c) out[r * pitch + c] = sum(totals_[r * size_ + c]);
    }

    // Makes the first rows of `left` from those of `right`, each times the factors.
    INLINE void weigh(const double* right, Index pitch, const double* factors) {
        double* to = left;
        const Index width = width_;
        for (Index i = 0; i < strip_rows; i += 4 * lanes) {
            Vec factor[4];
            UNROLL for (int v = 0; v < 4; ++v) factor[v] = load(factors + i + v * lanes);
            for (Index j = 0; j < width; ++j)
                UNROLL for (int v = 0; v < 4; ++v)
                    store(to + j * strip_rows + i + v * lanes, factor[v] * load(right + j * pitch + i + v * lanes));
        }
    }

   private:
    const Index height_, width_, size_;
    Scratch<Vec> totals_;

   public:
    Scratch<double> left;
};

// `products` is laid out as `moments` leaves it: a column of ones first, and the gradient last.
NewtonSums newton_pass(const HeldRows& held, double damping, double* products) {
    const Index width = held.columns;
    Strip strip(held);
    StripGram gram(width + 1, width);
    NewtonLanes sums;
    alignas(64) double damped[strip_rows];
    double* scores = gram.left + width * strip_rows;
    Vec ones{}, gradient{};
    while (strip.advance(true)) {
        for (Index i = 0; i < strip_rows; i += lanes) {
            const Vec w = load(strip.weights + i), slope = load(strip.slopes + i), bend = load(strip.curvatures + i);
            const Vec own = w * (bend + damping * load(strip.secants + i));
            sums.add(w, load(strip.values + i), slope, bend, load(strip.distances + i));
            store(damped + i, own), store(scores + i, w * slope);
            ones += own, gradient += w * slope;
        }
        gram.weigh(strip.columns, strip.pitch, damped);
        gram.add(strip.columns, strip.pitch);
    }
    gram.write(products + width + 3, width + 2);
    products[0] = sum(ones), products[(width + 1) * (width + 2)] = sum(gradient);
    return sums.totals();
}

// With u = root z and leverage h = w curvature u'u, leaving a row out moves the fit by s = w slope u / (1 - h).
// Writes each residual plus u's, and the lower triangle of the sum of s s'. Gives the sum of |s|^4.
double leave_held_out(const HeldRows& held, const double* root, double* held_out, double* meat) {
    const Index width = held.columns;
    Strip strip(held);
    StripGram gram(width, width);
    Scratch<double> whitened(width * strip_rows);
    alignas(64) double squares[strip_rows];
    Vec fourth{};
    while (strip.advance(false)) {
        const double* columns = strip.columns;
        const Index pitch = strip.pitch;
        for (Index i = 0; i < strip_rows; i += 4 * lanes) {
            Vec distance[4] = {};
            for (Index r = 0; r < width; ++r) {
                Vec u[4] = {};
                for (Index c = 0; c <= r; ++c)
                    UNROLL for (int v = 0; v < 4; ++v)
                        u[v] = multiply_add(load(columns + c * pitch + i + v * lanes), splat(root[r * width + c]), u[v]);
                UNROLL for (int v = 0; v < 4; ++v) {
                    store(whitened + r * strip_rows + i + v * lanes, u[v]);
                    distance[v] = multiply_add(u[v], u[v], distance[v]);
                }
            }
            UNROLL for (int v = 0; v < 4; ++v) {
                const Index at = i + v * lanes;
                const Vec w = load(strip.weights + at);
                const Vec score = w * load(strip.slopes + at) / (1 - w * load(strip.curvatures + at) * distance[v]);
                const Vec shift = score * distance[v];
                store(squares + at, score * score), store(strip.residuals + at, load(strip.residuals + at) + shift);
                fourth = multiply_add(score * shift, score * shift, fourth);
            }
        }
        std::memcpy(held_out + strip.start, strip.residuals, strip.count * sizeof(double));
        gram.weigh(whitened, strip_rows, squares);
        gram.add(whitened, strip_rows);
    }
    gram.write(meat, width);
    return sum(fourth);
}

}  // namespace
}  // namespace riskfit
