// Whitened rows for the solvers that iterate: stored by column, with categories left as codes.
#pragma once
#include "whiten.hpp"

namespace riskfit {
namespace {

// Writes every scaled column that is not scattered, and the response: each as a row of `out`.
void write_columns(const Block& block, double* out) {
    Tile tile(block);
    while (tile.advance())
        for (Index j = 0; j < tile.slots; ++j)
            std::memcpy(out + j * block.rows + tile.start, tile.slot(j), tile.count * sizeof(double));
}

// Writes every column that is not scattered, then the residual, then z'z: each as a row of `out`.
void whiten_columns(const Block& block, const Whitener& whitener, double* out) {
    Tile tile(block);
    TileWhitener whitened(tile, whitener);
    while (tile.advance()) {
        whitened.apply();
        const Index bytes = tile.count * sizeof(double);
        for (Index j = 0; j < tile.slots; ++j) std::memcpy(out + j * block.rows + tile.start, tile.slot(j), bytes);
        std::memcpy(out + tile.slots * block.rows + tile.start, whitened.leverage, bytes);
    }
}

}  // namespace
}  // namespace riskfit
