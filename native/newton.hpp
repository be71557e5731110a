// Whole passes of Newton's method over rows with few columns, for the commonest losses.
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
    explicit Strip(const HeldRows& held) : held_(held), last_((held.columns + 4) * strip_rows) {}

    bool advance() {
        start += strip_rows;
        count = smaller(strip_rows, held_.rows - start);
        if (count <= 0) return false;
        pitch = held_.rows, columns = held_.dense + start;
        const double* own[4] = {held_.residuals, held_.weights, held_.observed, held_.targets};
        for (const double*& array : own) array += start;
        if (count < strip_rows) {
            // The last row is repeated with no weight, which keeps every term finite.
            auto padded = [&](Index j, const double* from) {
                for (Index i = 0; i < strip_rows; ++i) last_[j * strip_rows + i] = from[smaller(i, count - 1)];
                return last_ + j * strip_rows;
            };
            for (Index j = 0; j < held_.columns; ++j) padded(j, columns + j * pitch);
            for (Index k = 0; k < 4; ++k) own[k] = padded(held_.columns + k, own[k]);
            clear(last_ + (held_.columns + 1) * strip_rows + count, strip_rows - count);
            pitch = strip_rows, columns = last_;
        }
        weights = own[1];
        step(own[0]);
        differentiate(own[2], own[3]);
        return true;
    }

    Index start = -strip_rows, count = 0, pitch = 0;
    const double *columns = nullptr, *weights = nullptr;
    alignas(64) double residuals[strip_rows], values[strip_rows] = {}, slopes[strip_rows], curvatures[strip_rows],
        secants[strip_rows];

   private:
    void step(const double* from) {
        for (Index i = 0; i < strip_rows; i += 4 * lanes) {
            Vec r[4];
            UNROLL for (int v = 0; v < 4; ++v) r[v] = load(from + i + v * lanes);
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

    // Each case is the `derivatives` of a smoothed loss in solvers/smoothing.py.
    void differentiate(const double* observed, const double* targets) {
        const SmoothedLoss shape = held_.shape;
        const Vec floor = splat(shape.least_curvature);
        auto put = [&](Index i, Vec value, Vec slope, Vec curvature, Vec secant) __attribute__((always_inline)) {
            store(values + i, value), store(slopes + i, slope), store(curvatures + i, curvature), store(secants + i, secant);
        };
        switch (shape.kind) {
            case SmoothedLoss::huber:
                for (Index i = 0; i < strip_rows; i += lanes) {
                    const double delta = shape.parameter, rate = shape.steepness;
                    const Vec r = load(residuals + i) * rate, slope = clamped(r, splat(-delta), splat(delta));
                    put(i, slope * (r - slope * 0.5) * (1 / rate), slope, (slope == r ? splat(1) : floor) * rate,
                        magnitude(slope) * rate / larger(magnitude(r), splat(shape.width)));
                }
                break;
            case SmoothedLoss::pinball:
                for (Index i = 0; i < strip_rows; i += lanes) {
                    const double half = shape.steepness / 2, tilt = shape.steepness * (shape.parameter - 0.5);
                    const Vec r = load(residuals + i), size = root(r * r + shape.width * shape.width);
                    const Vec inverse = 1 / size, share = shape.width * inverse;
                    put(i, size * half + tilt * r, r * inverse * half + tilt, share * share * inverse * half, inverse * half);
                }
                break;
            case SmoothedLoss::logistic:
                for (Index i = 0; i < strip_rows; i += lanes) store(secants + i, load(targets + i) - load(residuals + i));
                logistic(secants, observed, strip_rows, values, slopes, curvatures);
                for (Index i = 0; i < strip_rows; i += lanes)
                    store(curvatures + i, larger(floor, load(curvatures + i))), store(secants + i, magnitude(load(slopes + i)));
                break;
            case SmoothedLoss::poisson:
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

// `products` is a lower triangle, with the gradient as its last row.
NewtonSums newton_pass(const HeldRows& held, double damping, double* products) {
    const Index width = held.columns;
    Strip strip(held);
    StripGram gram(width + 1, width);
    NewtonLanes sums;
    alignas(64) double damped[strip_rows];
    double* scores = gram.left + width * strip_rows;
    while (strip.advance()) {
        for (Index i = 0; i < strip_rows; i += lanes) {
            const Vec w = load(strip.weights + i), slope = load(strip.slopes + i), bend = load(strip.curvatures + i);
            const Vec own = w * (bend + damping * load(strip.secants + i));
            sums.add(w, load(strip.values + i), slope, bend);
            store(damped + i, own), store(scores + i, w * slope);
        }
        gram.weigh(strip.columns, strip.pitch, damped);
        gram.add(strip.columns, strip.pitch);
    }
    gram.write(products, width + 1);
    return sums.totals();
}

}  // namespace
}  // namespace riskfit
