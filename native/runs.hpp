// Products of two coded columns. A spline's non-zeros lie side by side, and are taken as one vector.
#pragma once
#include "tile.hpp"

namespace riskfit {
namespace {

template <int Length> struct Short {
    static constexpr int length = Length;
    typedef double Values __attribute__((vector_size(8 * Length)));
};

// A tile's terms in runs of 1, 2 or 4, each of which names consecutive columns on every row.
class Runs {
   public:
    explicit Runs(const Tile& tile)
        : tile_(tile), runs_(tile.terms), values_(tile.terms * tile.capacity) {}

    // Adds Σ factor·x·x' to the lower triangle of `out`.
    void add_products(const double* factor, double* out) {
        each_pair([&](auto left, auto right, const Run& a, const Run& b) {
            products<decltype(left)::length, decltype(right)::length>(a, b, factor, out);
        });
    }

    // Adds x'Mx to each row's total, for a symmetric M.
    void add_forms(const double* matrix, double* totals) {
        each_pair([&](auto left, auto right, const Run& a, const Run& b) {
            forms<decltype(left)::length, decltype(right)::length>(a, b, matrix, totals);
        });
    }

   private:
    // `values` has a row's entries together.
    struct Run {
        const std::int32_t* codes;
        const double* values;
        Index length;
    };

    template <class Visit> INLINE void each_pair(Visit visit) {
        const Index count = find();
        for (Index t = 0; t < count; ++t)
            for (Index u = 0; u <= t; ++u) {
                const Run &a = runs_[t], &b = runs_[u];
                auto with = [&](auto left) {
                    b.length == 1   ? visit(left, Short<1>{}, a, b)
                    : b.length == 2 ? visit(left, Short<2>{}, a, b)
                                    : visit(left, Short<4>{}, a, b);
                };
                a.length == 1 ? with(Short<1>{}) : a.length == 2 ? with(Short<2>{}) : with(Short<4>{});
            }
    }

    Index find() {
        const Index rows = tile_.count;
        Index count = 0;
        for (Index t = 0; t < tile_.terms;) {
            const Index length = !follows(t + 1) ? 1 : follows(t + 2) && follows(t + 3) ? 4 : 2;
            double* values = values_ + t * tile_.capacity;
            for (Index k = 0; k < length; ++k) {
                const double* own = tile_.block.term[t + k].values;
                for (Index i = 0; i < rows; ++i) values[i * length + k] = own ? own[tile_.start + i] : 1.0;
            }
            runs_[count++] = {tile_.block.term[t].codes + tile_.start, values, length};
            t += length;
        }
        return count;
    }

    bool follows(Index t) const {
        if (t >= tile_.terms || !tile_.block.term[t].values) return false;
        const std::int32_t* own = tile_.block.term[t].codes + tile_.start;
        const std::int32_t* before = tile_.block.term[t - 1].codes + tile_.start;
        int breaks = 0;
        for (Index i = 0, rows = tile_.count; i < rows; ++i) breaks |= (std::uint32_t(own[i]) - before[i] != 1) | !own[i];
        return !breaks;
    }

    template <int A, int B>
    static INLINE void add_block(double* to, Index width, const double* a, const double* b, double factor) {
        using Values = typename Short<B>::Values;
        const Values right = read<Values>(b);
        UNROLL for (int k = 0; k < A; ++k) {
            const Values total = read<Values>(to + k * width) + a[k] * factor * right;
            std::memcpy(to + k * width, &total, sizeof total);
        }
    }

    template <int A, int B>
    void products(const Run& first, const Run& second, const double* factor, double* out) const {
        const Run a = first, b = second;
        const Index width = tile_.width, rows = tile_.count;
        for (Index i = 0; i < rows; ++i) {
            const Index r = a.codes[i], c = b.codes[i];
            const double *left = a.values + i * A, *right = b.values + i * B, own = factor[i];
            if ((r | c) < 0) continue;
            if (r > c)
                add_block<A, B>(out + r * width + c, width, left, right, own);
            else if (r < c)
                add_block<B, A>(out + c * width + r, width, right, left, own);
            else if constexpr (A == B)
                UNROLL for (int k = 0; k < A; ++k)
                    UNROLL for (int l = 0; l <= k; ++l) out[(r + k) * width + c + l] += left[k] * own * right[l];
        }
    }

    template <int A, int B>
    void forms(const Run& first, const Run& second, const double* matrix, double* totals) const {
        const Run a = first, b = second;
        const Index width = tile_.scattered, rows = tile_.count;
        const double times = &first == &second ? 1 : 2;
        for (Index i = 0; i < rows; ++i) {
            const Index r = a.codes[i], c = b.codes[i];
            if ((r | c) < 0) continue;
            using Values = typename Short<B>::Values;
            Values total{};
            UNROLL for (int k = 0; k < A; ++k) total += a.values[i * A + k] * read<Values>(matrix + (r + k) * width + c);
            total *= read<Values>(b.values + i * B);
            double form = total[0];
            UNROLL for (int l = 1; l < B; ++l) form += total[l];
            totals[i] += times * form;
        }
    }

    const Tile& tile_;
    Scratch<Run> runs_;
    Scratch<double> values_;
};

}  // namespace
}  // namespace riskfit
