// Cross-products of the rows of a block: the first pass, and the meat of a sandwich.
#pragma once
#include "runs.hpp"

namespace riskfit {
namespace {

// Adds the dot products of Height columns of a with up to four columns of b to out.
template <int Height, int Width = 4>
void dots(const double* a, const double* b, Index pitch, Index rows, double* out,
          Index out_pitch, const char* ahead, const char* further) {
    Vec total[Height][4] = {};
    for (Index i = 0; i < rows; i += lanes) {
        fetch(ahead, i);
        fetch(further, i);
        Vec left[Height];
        UNROLL for (int r = 0; r < Height; ++r) left[r] = load(a + r * pitch + i);
        UNROLL for (int c = 0; c < Width; ++c) {
            Vec right = load(b + c * pitch + i);
            // Keeps the compiler from loading it again for each product.
#ifdef __FMA__
            asm("" : "+v"(right));
#endif
            UNROLL for (int r = 0; r < Height; ++r)
                total[r][c] = multiply_add(left[r], right, total[r][c]);
        }
    }
    UNROLL for (int r = 0; r < Height; ++r) add_sums(out + r * out_pitch, total[r]);
}

// Sums of products of a tile's columns with those of a weighted copy: the lower triangle.
class Gram {
   public:
    explicit Gram(Tile& tile)
        : tile_(tile), pitch_(round_up(tile.slots, larger<Index>(4, lanes))), size_(pitch_ * (tile.slots + tile.scattered + 1)),
          recent_(size_), hi_(size_), lo_(size_), norms_(2 * pitch_),
          by_row_(tile.terms ? tile.capacity * pitch_ : 0), runs_(tile) {}

    // Without the `response`, its row of the triangle stays zero.
    void add(const double* left, const double* right, bool response = true) {
        add_to(recent_, left, right, tile_.slots - !response);
    }

    // The same to about 100 bits, where the left factor is left + left_lo (null for zero).
    void add_exact(const double* left, const double* left_lo, const double* right) {
        const Index pitch = tile_.pitch, rows = tile_.rows;
        for (Index j = 0; j < tile_.slots; ++j) {
            norms_[j] = __builtin_sqrt(dot(right + j * pitch, right + j * pitch, rows));
            norms_[pitch_ + j] = left == right
                ? norms_[j] : __builtin_sqrt(dot(left + j * pitch, left + j * pitch, rows));
        }
        for (Index r = 0; r < tile_.slots; ++r)
            for (Index c = 0; c <= r; c += 4) {
                const char* ahead = tile_.ahead.take(left);
                Vec offset[4], hi[4], lo[4] = {};
                UNROLL for (int k = 0; k < 4; ++k)
                    hi[k] = offset[k] = splat(4 * norms_[pitch_ + r] * norms_[c + k]);
                for (Index i = 0; i < rows; i += lanes) {
                    fetch(ahead, i);
                    Vec x = load(left + r * pitch + i);
                    UNROLL for (int k = 0; k < 4; ++k)
                        add_product_offset(hi[k], lo[k], x, load(right + (c + k) * pitch + i));
                }
                // The lanes are multiples of one unit and their sum is small, so it is exact.
                UNROLL for (int k = 0; k < 4; ++k) hi[k] -= offset[k];
                add_sums(recent_ + r * pitch_ + c, hi);
                add_sums(lo_ + r * pitch_ + c, lo);
            }
        if (left_lo) add_to(lo_, left_lo, right, tile_.slots);
        settle(tile_.slots * pitch_);
    }

    // Adds the products that involve a scattered column, for rows multiplied by `factor`, where
    // `left` is the tile already multiplied. Those of two scattered columns go straight to `out`.
    template <bool Exact>
    void scatter(const double* left, const double* left_lo, const double* factor, Pair out) {
        const Index slots = tile_.slots, pitch = tile_.pitch, width = tile_.width;
        if (!Exact && tile_.terms) runs_.add_products(factor, out.hi);
        if (!Exact && tile_.terms) transpose(left, pitch, by_row_, pitch_, slots, tile_.count);
        for (Index t = 0; t < tile_.terms; ++t)
            for (Index i = 0; i < tile_.count; ++i) {
                const Index code = tile_.code(t, i);
                if (code < 0) continue;
                const double value = tile_.value(t, i), weighted = value * factor[i];
                const Index at = (slots + code) * pitch_;
                if constexpr (Exact)
                    for (Index j = 0; j < slots; ++j) {
                        add_product(hi_[at + j], lo_[at + j], value, left[j * pitch + i]);
                        if (left_lo) lo_[at + j] += value * left_lo[j * pitch + i];
                    }
                else
                    add_scaled(recent_ + at, by_row_ + i * pitch_, value, pitch_);
                for (Index u = 0; Exact && u <= t; ++u) {
                    const Index other = tile_.code(u, i);
                    if (other < 0) continue;
                    const Index cell = larger(code, other) * width + smaller(code, other);
                    add_product(out.hi[cell], out.lo[cell], weighted, tile_.value(u, i));
                    out.lo[cell] += fused(value, factor[i], -weighted) * tile_.value(u, i);
                    normalise(out.hi[cell], out.lo[cell]);
                }
            }
    }

    // Short float64 sums are moved into double-double ones, so error does not grow with the rows.
    void end_tile() {
        pending_ += tile_.count;
        if (pending_ >= 4096 + 4 * tile_.scattered) settle(size_), pending_ = 0;
    }

    // Completes the lower triangle of `out`, whose `lo` may be null.
    void write(Pair out) {
        settle(size_);
        const Index first = tile_.scattered;
        auto copy = [&](Index to, Index from) {
            out.hi[to] = hi_[from];
            if (out.lo) out.lo[to] = lo_[from];
        };
        for (Index r = 0; r < tile_.slots; ++r) {
            const Index row = (first + r) * tile_.width;
            for (Index c = 0; c < first; ++c) copy(row + c, (tile_.slots + c) * pitch_ + r);
            for (Index c = 0; c <= r; ++c) copy(row + first + c, r * pitch_ + c);
        }
    }

   private:
    void add_to(double* out, const double* left, const double* right, Index end) {
        // Eight lanes come with twice the registers.
        if constexpr (lanes == 8)
            for (; end >= 18; end -= 6) band<6>(out, left, right, end - 6);
        for (; end >= 3; end -= 3) band<3>(out, left, right, end - 3);
        if (end == 2) band<2>(out, left, right, 0);
        if (end == 1) band<1>(out, left, right, 0);
    }

    template <int Height> void band(double* out, const double* left, const double* right, Index r) {
        const Index pitch = tile_.pitch;
        for (Index c = 0; c < r + Height; c += 4) {
            // Narrow designs make fewer calls than they have columns to fetch.
            const char* ahead = tile_.ahead.take(left);
            const char* further = tile_.slots < 20 + 2 * Height * (Height > 3) ? tile_.ahead.take(left) : ahead;
            const Index width = r + Height - c;
            const auto kernel = width > 3 ? dots<Height, 4> : width > 2 ? dots<Height, 3> : dots<Height, 2>;
            kernel(left + r * pitch, right + c * pitch, pitch, tile_.rows, out + r * pitch_ + c, pitch_,
                   ahead, further);
        }
    }

    void settle(Index count) {
        double *__restrict hi = hi_, *__restrict lo = lo_, *__restrict recent = recent_;
        for (Index i = 0; i < count; ++i) {
            add_exactly(hi[i], lo[i], recent[i]);
            normalise(hi[i], lo[i]);
            recent[i] = 0;
        }
    }

    Tile& tile_;
    const Index pitch_, size_;
    Index pending_ = 0;
    Scratch<double> recent_, hi_, lo_, norms_, by_row_;
    Runs runs_;
};

// to = the tile with each row multiplied by its factor; `error`, if given, takes the rounding.
INLINE void multiply_rows(const Tile& tile, const double* factor, double* to, double* error) {
    const Index rows = tile.rows, pitch = tile.pitch;
    for (Index j = 0; j < tile.slots; ++j) {
        const double* from = tile.slot(j);
        for (Index i = 0; i < rows; i += lanes) {
            Vec x = load(from + i), w = load(factor + i), product = x * w;
            store(to + j * pitch + i, product);
            if (error) store(error + j * pitch + i, fused(x, w, -product));
        }
    }
}

// The cross-products of the tile's rows up to its `stop`.
void sum_products(Tile& tile, bool exact, Pair out) {
    Gram gram(tile);
    const bool weights = tile.block.weights;
    const Index size = weights ? round_up(tile.slots, 4) * tile.pitch : 0;
    Scratch<double> weighted(size), rounding(exact ? size : 0);
    const double* left = weights ? weighted : tile.values;
    double* left_lo = weights && exact ? static_cast<double*>(rounding) : nullptr;
    while (tile.advance()) {
        if (weights) multiply_rows(tile, tile.weights, weighted, left_lo);
        if (exact) {
            gram.add_exact(left, left_lo, tile.values);
            gram.scatter<true>(left, left_lo, tile.weights, out);
        } else {
            gram.add(left, tile.values);
            gram.scatter<false>(left, nullptr, tile.weights, out);
        }
        gram.end_tile();
    }
    gram.write(out);
}

// Those of each run of consecutive rows, which ends before its entry of `stops`.
void run_moments(const Block& block, const Index* stops, Index runs, double* grams) {
    Tile tile(block);
    for (Index k = 0; k < runs; ++k) {
        tile.stop = larger(stops[k], tile.start);
        sum_products(tile, false, {grams + k * tile.width * tile.width, nullptr});
    }
}

void moments(const Block& block, bool exact, Pair out, double* low, double* high) {
    Tile tile(block);
    sum_products(tile, exact, out);
    for (Index c = 0; c <= block.dense; ++c) {
        low[c] = -greatest(-load(tile.low + c * lanes));
        high[c] = greatest(load(tile.high + c * lanes));
    }
}

}  // namespace
}  // namespace riskfit
