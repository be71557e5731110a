// Cross-validation in one reading of the rows, each of which has a label that names its fold.
#pragma once
#include "gram.hpp"

namespace riskfit {
namespace {

// One fold's rows of a block, as a block.
class Subset {
   public:
    Subset(const Block& whole, Index* picks, Index count)
        : block(whole), weights_(whole.weights ? count : 0), codes_(whole.terms * count),
          values_(whole.terms * count), terms_(whole.terms) {
        block.rows = count, block.index = picks, block.term = terms_;
        if (whole.weights) block.weights = gathered<double>(whole.weights, weights_);
        for (Index t = 0; t < whole.terms; ++t) {
            terms_[t].codes = gathered<std::int32_t>(whole.term[t].codes, codes_ + t * count);
            if (whole.term[t].values) terms_[t].values = gathered<double>(whole.term[t].values, values_ + t * count);
        }
        if (whole.index) gathered<Index>(whole.index, picks);
    }

    Block block;

   private:
    template <class T> T* gathered(const T* from, T* to) const {
        for (Index i = 0; i < block.rows; ++i) to[i] = from[block.index[i]];
        return to;
    }

    Scratch<double> weights_;
    Scratch<std::int32_t> codes_;
    Scratch<double> values_;
    Scratch<Term> terms_;
};

// The cross-products of one fold, a tile at a time.
struct FoldSums {
    FoldSums(const Block& whole, Index* picks, Index count, double* gram, FoldSums* earlier)
        : rows(whole, picks, count), tile(rows.block), sums(tile),
          weighted(whole.weights ? round_up(tile.slots, 4) * tile.pitch : 0), out{gram, nullptr}, earlier(earlier) {}

    // Meanwhile the whole block's rows from `ahead` on are fetched, unless it is negative.
    bool advance(Index ahead) {
        if (tile.start + tile.count >= rows.block.rows || !tile.advance()) return false;
        const Block& block = rows.block;
        tile.ahead.reset();
        for (Index c = 0, size = sizeof(double); ahead >= 0 && c <= block.dense; ++c) {
            const Column &first = block.columns[0], &column = block.columns[c];
            const bool row_major = c < block.dense && column.stride > size;
            tile.ahead.add((row_major ? first.data + c * tile.capacity * size : column.data) + ahead * column.stride);
        }
        const double* left = rows.block.weights ? weighted : tile.values;
        if (rows.block.weights) multiply_rows(tile, tile.weights, weighted, nullptr);
        sums.add(left, tile.values);
        sums.scatter<false>(left, nullptr, tile.weights, out);
        sums.end_tile();
        return true;
    }

    Subset rows;
    Tile tile;
    Gram sums;
    Scratch<double> weighted;
    Pair out;
    FoldSums* earlier;
};

// Folds of a narrow design take turns, so that rows which lie together are read while in the cache.
void sum_folds(const Block& block, Index* picks, const Index* starts, Index left, double* grams, FoldSums* earlier) {
    const Index width = block.coded + block.dense + 2;
    {
        FoldSums fold(block, picks + starts[0], starts[1] - starts[0], grams, earlier);
        if (left > 1 && fold.tile.slots <= 64)
            return sum_folds(block, picks, starts + 1, left - 1, grams + width * width, &fold);
        const Index step = fold.tile.capacity;
        Index ahead = 24 * step;
        for (bool more = true; more;) {
            more = false;
            for (FoldSums* each = &fold; each; each = each->earlier, ahead += step)
                more |= each->advance(fold.earlier && !block.index && ahead + step <= block.rows ? ahead : -1);
        }
        for (FoldSums* each = &fold; each; each = each->earlier) each->sums.write(each->out);
    }
    if (left > 1) sum_folds(block, picks, starts + 1, left - 1, grams + width * width, nullptr);
}

void fold_moments(const Block& block, const std::uint8_t* labels, Index folds, double* grams) {
    Scratch<Index> picks(block.rows), starts(folds + 2);
    for (Index i = 0; i < block.rows; ++i) ++starts[labels[i] + 2];
    for (Index k = 2; k < folds + 2; ++k) starts[k] += starts[k - 1];
    for (Index i = 0; i < block.rows; ++i) picks[starts[labels[i] + 1]++] = i;
    sum_folds(block, picks, starts, folds, grams, nullptr);
}

// Each row's combination of its columns, with the coefficients of its own fold.
void fold_combine(const Block& block, const std::uint8_t* labels, const double* coefficients, double* out) {
    Tile tile(block);
    const Index slots = tile.slots, pitch = tile.pitch, width = tile.width;
    while (tile.advance()) {
        const std::uint8_t* own = labels + tile.start;
        for (Index i = 0; i < tile.count; i += 4) {
            const char* ahead = i < 4 * slots ? tile.ahead.take(own) : nullptr;
            for (Index row = 0; ahead && row < tile.capacity; row += 8) fetch(ahead, row);
            const double* factors[4];
            double total[4] = {};
            UNROLL for (int v = 0; v < 4; ++v)
                factors[v] = coefficients + own[smaller(i + v, tile.count - 1)] * width + tile.scattered;
            for (Index j = 0; j < slots; ++j)
                UNROLL for (int v = 0; v < 4; ++v) total[v] += factors[v][j] * tile.values[j * pitch + i + v];
            for (Index v = 0; v < smaller<Index>(4, tile.count - i); ++v) out[tile.start + i + v] = total[v];
        }
        for (Index t = 0; t < tile.terms; ++t)
            for (Index i = 0; i < tile.count; ++i)
                if (tile.code(t, i) >= 0)
                    out[tile.start + i] += tile.value(t, i) * coefficients[own[i] * width + tile.code(t, i)];
    }
}

}  // namespace
}  // namespace riskfit
