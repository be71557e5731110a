// The second pass of least squares: leverage, leave-one-out losses and the sandwich, fused.
#pragma once
#include "gram.hpp"
#include "tally.hpp"
#include "whiten.hpp"

namespace riskfit {
namespace {

// Adds the cross-products of the tile's rows, each multiplied by its score. `to` may be the tile.
INLINE void add_meat(Tile& tile, Gram& gram, const double* score, double* to, double* meat) {
    double squared[tile_rows];
    if (tile.terms) {
        for (Index i = 0; i < tile.rows; ++i) squared[i] = score[i] * score[i];
        multiply_rows(tile, squared, to, nullptr);
        gram.add(to, tile.values, false);
        gram.scatter<false>(to, nullptr, squared, {meat, nullptr});
    } else {
        multiply_rows(tile, score, to, nullptr);
        gram.add(to, to, false);
    }
    gram.end_tile();
}

template <bool Weighted>
ResidualSums sum_residuals(const Block& block, const Whitener& whitener, const ResidualJob& job) {
    Tile tile(block);
    TileWhitener whitened(tile, whitener);
    Gram meat(tile), second(tile);
    Scratch<double> copy(round_up(tile.slots, 4) * tile.pitch);
    double fitted[tile_rows], held_out[tile_rows], losses[tile_rows], score[tile_rows], other[tile_rows];
    // Each residual times its root weight, after that of the row before the tile.
    double rooted[tile_rows + 1] = {};
    ResidualSums out{};
    const Vec zero{}, tolerance = splat(job.tolerance);
    const double per_weight = 1 / job.total_weight, mean = job.mean;
    while (tile.advance()) {
        const Index rows = tile.rows;
        const double *residuals = tile.response(), *weights = tile.weights, *reaches = whitened.leverage;
        Vec squares{}, deviations{}, baseline{}, regret{}, regret_squares{}, reach{};
        // A narrow design spends most of its time in these loops, so they share the fetching.
        const char* ahead[4];
        for (const char*& span : ahead) span = tile.ahead.take(residuals);
        for (Index i = 0; i < rows; i += lanes) {
            fetch(ahead[0], i);
            const Vec y = load(residuals + i), w = load(weights + i);
            const Vec deviation = w * (y - mean) * (y - mean), others = 1 - w * per_weight;
            deviations += deviation;
            if constexpr (Weighted) baseline += deviation / (others * others);
            store(fitted + i, y);
        }
        whitened.apply();
        // The padding has no residual and no leverage, so it needs no weight either.
        for (Index i = 0; i < rows; i += lanes) {
            fetch(ahead[1], i), fetch(ahead[2], i);
            const Vec e = load(residuals + i), w = Weighted ? load(weights + i) : splat(1);
            const Vec distance = load(reaches + i), leverage = w * distance, rest = 1 - leverage;
            const Bits regular = rest > tolerance;
            const Vec r = regular ? e / rest : zero, weighted = w * r, share = leverage * weighted * r;
            squares = multiply_add(w * e, e, squares);
            regret += share;
            regret_squares = multiply_add(share, share, regret_squares);
            reach = larger(distance, reach);
            const Vec marked = (Vec)((Bits)r | ~regular);
            store(fitted + i, load(fitted + i) - e);
            store(held_out + i, marked);
            store(losses + i, marked * marked);
            store(score + i, weighted);
            store(rooted + i + 1, Weighted ? e * root(w) : e);
        }
        Vec total{}, neighbours{}, neighbour_squares{};
        for (Index i = 0; i < rows; i += lanes) {
            fetch(ahead[3], i);
            const Vec own = load(rooted + i + 1), product = own * load(rooted + i);
            total += own, neighbours += product;
            neighbour_squares = multiply_add(product, product, neighbour_squares);
        }
        if (!tile.start) out.first = rooted[1];
        out.last = rooted[0] = rooted[tile.count];
        out.total += sum(total), out.neighbours += sum(neighbours), out.neighbour_squares += sum(neighbour_squares);
        for (Index i = tile.count; i < rows; ++i) losses[i] = not_a_number;
        const double others = 1 - per_weight, scored = out.tally.count;
        out.squares += sum(squares), out.deviations += sum(deviations);
        out.baseline += Weighted ? sum(baseline) : sum(deviations) / (others * others);
        out.regret += sum(regret), out.regret_squares += sum(regret_squares);
        out.reach = larger(greatest(reach), out.reach);
        add_losses<Weighted>(out.tally, losses, weights, rows, job.unit);
        if (out.tally.count - scored < tile.count)
            for (Index i = 0; i < tile.count; ++i)
                if (held_out[i] != held_out[i] && out.lone < tile.width)
                    job.lone[Index(out.lone++)] = tile.start + i;
        bin_some(fitted, held_out, tile.count, tile.start, job.histogram);
        if (job.second) {
            for (Index i = 0; i < rows; i += lanes) {
                const Vec rest = 1 - load(weights + i) * load(reaches + i);
                store(other + i, load(score + i) * (job.second_power ? root(magnitude(rest)) : rest));
            }
            add_meat(tile, second, other, copy, job.second);
        }
        add_meat(tile, meat, score, tile.terms ? copy : tile.values, job.meat);
    }
    meat.write({job.meat, nullptr});
    if (job.second) second.write({job.second, nullptr});
    return out;
}

ResidualSums residual_sums(const Block& block, const Whitener& whitener, const ResidualJob& job) {
    return (block.weights ? sum_residuals<true> : sum_residuals<false>)(block, whitener, job);
}

}  // namespace
}  // namespace riskfit
