// Algebra on matrices of the design's width. Unlike BLAS's, its digits ignore the thread count.
#pragma once
#include "gram.hpp"

namespace riskfit {
namespace {

// Adds a b' to row-major matrices, reusing its scratch memory.
class Multiplier {
   public:
    explicit Multiplier(Index most_rows)
        : height_(smaller<Index>(96, round_up(most_rows, 12))), left_(height_ * pitch),
          right_(height_ * pitch), sums_(height_ * height_) {}

    void add(const Matrix& a, const Matrix& b, double* out) {
        const bool square = a.data == b.data && a.rows == b.rows && a.rows <= height_ &&
                            a.row_stride == b.row_stride && a.column_stride == b.column_stride;
        for (Index k = 0; k < a.columns; k += tile_rows) {
            const Index depth = smaller(tile_rows, a.columns - k);
            for (Index r = 0; r < a.rows; r += height_) {
                const Index down = smaller(height_, a.rows - r);
                // Triangular factors are half zeros, which need no arithmetic.
                if (!pack(a, r, down, k, depth, left_)) continue;
                for (Index c = 0; c < b.rows; c += height_) {
                    const Index across = smaller(height_, b.rows - c);
                    if (!square && !pack(b, c, across, k, depth, right_)) continue;
                    multiply(square ? left_ : right_, down, across, round_up(depth, lanes));
                    for (Index i = 0; i < down; ++i)
                        add_scaled(out + (r + i) * b.rows + c, sums_ + i * height_, 1, across);
                }
            }
        }
    }

   private:
    static constexpr Index pitch = tile_rows + 8;

    static bool pack(const Matrix& m, Index first, Index count, Index k, Index depth, double* panel) {
        std::int64_t any = 0;
        for (Index r = 0; r < count; ++r) {
            const double* from = m.data + (first + r) * m.row_stride + k * m.column_stride;
            double* to = panel + r * pitch;
            if (m.column_stride == 1) std::memcpy(to, from, depth * sizeof(double));
            else for (Index i = 0; i < depth; ++i) to[i] = from[i * m.column_stride];
            for (Index i = depth; i % lanes; ++i) to[i] = 0;
            for (Index i = 0; i < depth && !any; ++i) any |= read<std::int64_t>(to + i);
        }
        return any;
    }

    void multiply(const double* right, Index down, Index across, Index depth) {
        clear<double>(sums_, round_up(down, 3) * height_);
        const char* idle = reinterpret_cast<const char*>(right);
        for (Index r = 0; r < down; r += 3)
            for (Index c = 0; c < across; c += 4)
                dots<3>(left_ + r * pitch, right + c * pitch, pitch, depth,
                        sums_ + r * height_ + c, height_, idle, idle);
    }

    const Index height_;
    Scratch<double> left_, right_, sums_;
};

void product(const Matrix& a, const Matrix& b, double* out) {
    Multiplier(larger(a.rows, b.rows)).add(a, b, out);
}

struct Double {
    double hi, lo;
};

// total += a * b, for double-double a and b.
template <class T> INLINE void add_long_product(T& hi, T& lo, T a_hi, T a_lo, T b_hi, T b_lo) {
    lo += a_hi * b_lo + a_lo * b_hi;
    add_product(hi, lo, a_hi, b_hi);
}

INLINE Double times(Double a, Double b) {
    Double out{};
    add_long_product(out.hi, out.lo, a.hi, a.lo, b.hi, b.lo);
    normalise(out.hi, out.lo);
    return out;
}

// One Newton step from the float64 value doubles its digits.
INLINE Double inverse_root(Double a) {
    const Double guess{1 / __builtin_sqrt(a.hi), 0}, one = times(times(a, guess), guess);
    Double out{guess.hi, guess.hi * ((1 - one.hi) - one.lo) / 2};
    normalise(out.hi, out.lo);
    return out;
}

INLINE Pair row_of(Pair matrix, Index row, Index size) {
    return {matrix.hi + row * size, matrix.lo + row * size};
}

// start - a . b
INLINE Double subtract_dot(Double start, Pair a, Pair b, Index count) {
    Vec hi{}, lo{};
    Index i = 0;
    for (; i + lanes <= count; i += lanes) {
        add_long_product(hi, lo, load(a.hi + i), load(a.lo + i), load(b.hi + i), load(b.lo + i));
        if (i % 64 == 0) normalise(hi, lo);
    }
    for (int l = 0; l < lanes; ++l) start.lo -= lo[l], add_exactly(start.hi, start.lo, -hi[l]);
    for (; i < count; ++i) add_long_product(start.hi, start.lo, -a.hi[i], -a.lo[i], b.hi[i], b.lo[i]);
    normalise(start.hi, start.lo);
    return start;
}

// Rows start to stop of the Cholesky factor and of its inverse, in double-double and in order.
//
// Row i of the inverse is first found unscaled: the combination u of columns that leaves what
// earlier columns cannot explain of column i. If that remainder is no more than the noise that
// the combination gathers, sum |u_k| noise_k, the column is aliased and both its rows stay zero.
// Rows from `columns` on are responses: they keep u, and the remainder's square on the diagonal
// of `lower`.
void factor(Pair gram, Pair lower, Pair inverse, Index size, Index columns, const double* noise,
            Index start, Index stop) {
    for (Index i = start; i < stop; ++i) {
        const Pair g = row_of(gram, i, size), l = row_of(lower, i, size), u = row_of(inverse, i, size);
        u.hi[i] = 1;
        for (Index j = 0; j < smaller(i, columns); ++j) {
            const Pair w = row_of(inverse, j, size);
            if (w.hi[j] == 0) continue;
            const Double entry = times(
                subtract_dot({g.hi[j], g.lo[j]}, l, row_of(lower, j, size), j), {w.hi[j], w.lo[j]});
            l.hi[j] = entry.hi, l.lo[j] = entry.lo;
            if (entry.hi == 0) continue;
            double *__restrict hi = u.hi, *__restrict lo = u.lo;
            for (Index k = 0; k <= j; ++k)
                add_long_product(hi[k], lo[k], -entry.hi, -entry.lo, w.hi[k], w.lo[k]);
        }
        const Double pivot = subtract_dot({g.hi[i], g.lo[i]}, l, l, i);
        double gathered = 0;
        for (Index k = 0; k <= i; ++k) {
            normalise(u.hi[k], u.lo[k]);
            gathered += __builtin_fabs(u.hi[k]) * noise[k];
        }
        if (i >= columns) {
            l.hi[i] = pivot.hi;
        } else if (pivot.hi > gathered * gathered) {
            const Double scale = inverse_root(pivot);
            for (Index k = 0; k <= i; ++k) {
                const Double entry = times({u.hi[k], u.lo[k]}, scale);
                u.hi[k] = entry.hi, u.lo[k] = entry.lo;
            }
        } else {
            clear(u.hi, i + 1), clear(u.lo, i + 1), clear(l.hi, i), clear(l.lo, i);
        }
    }
}

void accumulate(Pair total, Pair more, Index size) {
    for (Index i = 0; i < size; ++i) {
        double hi = total.hi[i], lo = total.lo[i] + more.lo[i];
        add_exactly(hi, lo, more.hi[i]);
        normalise(hi, lo);
        total.hi[i] = hi, total.lo[i] = lo;
    }
}

}  // namespace
}  // namespace riskfit
