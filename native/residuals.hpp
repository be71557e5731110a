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
        gram.add(to, tile.values);
        gram.scatter<false>(to, nullptr, squared, {meat, nullptr});
    } else {
        multiply_rows(tile, score, to, nullptr);
        gram.add(to, to);
    }
    gram.end_tile();
}

ResidualSums residual_sums(const Block& block, const Whitener& whitener, const ResidualJob& job) {
    Tile tile(block);
    TileWhitener whitened(tile, whitener);
    Gram meat(tile), second(tile);
    Scratch<double> copy(round_up(tile.slots, 4) * tile.pitch);
    double fitted[tile_rows], held_out[tile_rows], losses[tile_rows], score[tile_rows], other[tile_rows];
    ResidualSums out{};
    const Vec zero{}, missing = splat(not_a_number), tolerance = splat(job.tolerance);
    const double per_weight = 1 / job.total_weight;
    while (tile.advance()) {
        const Index rows = tile.rows;
        std::memcpy(fitted, tile.response(), rows * sizeof(double));
        whitened.apply();
        const double *residuals = tile.response(), *weights = tile.weights, *reaches = whitened.leverage;
        Vec squares{}, deviations{}, baseline{}, regret{}, regret_squares{}, reach{}, least = splat(1);
        for (Index i = 0; i < rows; i += lanes) {
            const Vec y = load(fitted + i), e = load(residuals + i), w = load(weights + i);
            const Vec distance = load(reaches + i), leverage = w * distance, rest = 1 - leverage;
            const Bits regular = rest > tolerance;
            const Vec r = regular ? e / rest : zero, loss = r * r, share = w * leverage * loss;
            const Vec deviation = w * (y - job.mean) * (y - job.mean), others = 1 - w * per_weight;
            squares = multiply_add(w * e, e, squares);
            deviations += deviation;
            baseline += block.weights ? deviation / (others * others) : deviation;
            regret += share;
            regret_squares = multiply_add(share, share, regret_squares);
            reach = larger(distance, reach);
            least = smaller(rest, least);
            store(fitted + i, y - e);
            store(held_out + i, regular ? r : missing);
            store(losses + i, regular ? loss : missing);
            store(score + i, w * r);
            if (job.second)
                store(other + i, w * r * (job.second_power ? root(magnitude(rest)) : rest));
        }
        const double others = block.weights ? 1 : 1 - per_weight;
        out.squares += sum(squares), out.deviations += sum(deviations);
        out.baseline += sum(baseline) / (others * others);
        out.regret += sum(regret), out.regret_squares += sum(regret_squares);
        out.reach = larger(greatest(reach), out.reach);
        if (-greatest(-least) <= job.tolerance)
            for (Index i = 0; i < tile.count; ++i)
                if (held_out[i] != held_out[i] && out.lone < tile.width)
                    job.lone[Index(out.lone++)] = tile.start + i;
        add_losses(out.tally, losses, weights, rows, job.unit);
        bin_some(fitted, held_out, tile.count, tile.start, job.histogram);
        if (job.second) add_meat(tile, second, other, copy, job.second);
        add_meat(tile, meat, score, tile.terms ? copy : tile.values, job.meat);
    }
    meat.write({job.meat, nullptr});
    if (job.second) second.write({job.second, nullptr});
    return out;
}

}  // namespace
}  // namespace riskfit
