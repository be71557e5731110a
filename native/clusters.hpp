// Least squares without each cluster in turn, from whitened rows.
#pragma once
#include "matrices.hpp"

namespace riskfit {
namespace {

// Elimination with diagonal pivots on a positive semi-definite matrix with entries of at most 1.
class SmallSystem {
   public:
    explicit SmallSystem(Index most) : matrix(most * most), order_(most) {}

    // Applies the same steps to `right`, and returns the rank.
    Index eliminate(Index size, double* right, double tolerance) {
        size_ = size;
        for (Index i = 0; i < size; ++i) order_[i] = i;
        for (rank_ = 0; rank_ < size; ++rank_) {
            Index best = rank_;
            // A large pivot is safe wherever it stands, which spares most clusters the search.
            if (diagonal(best) < 0.25)
                for (Index i = rank_ + 1; i < size; ++i)
                    if (diagonal(i) > diagonal(best)) best = i;
            if (!(diagonal(best) > tolerance)) break;
            const Index pivot = order_[best];
            order_[best] = order_[rank_], order_[rank_] = pivot;
            const double* row = matrix + pivot * size;
            const double inverse = 1 / row[pivot];
            Index from = pivot;
            for (Index i = rank_ + 1; i < size; ++i) from = smaller(from, order_[i]);
            for (Index i = rank_ + 1; i < size; ++i) {
                const double factor = -row[order_[i]] * inverse;
                add_scaled(matrix + order_[i] * size + from, row + from, factor, size - from);
                right[order_[i]] += factor * right[pivot];
            }
        }
        return rank_;
    }

    // Turns an eliminated right side into a solution, or, given a free variable, a null vector.
    void substitute(double* x, Index free = -1) const {
        if (free >= 0) clear(x, size_);
        for (Index i = rank_; i < size_; ++i) x[order_[i]] = i == free;
        for (Index i = rank_ - 1; i >= 0; --i) {
            const double* row = matrix + order_[i] * size_;
            double rest = x[order_[i]];
            for (Index k = i + 1; k < size_; ++k) rest -= row[order_[k]] * x[order_[k]];
            x[order_[i]] = rest / row[order_[i]];
        }
    }

    Scratch<double> matrix;

   private:
    double diagonal(Index i) const { return matrix[order_[i] * (size_ + 1)]; }

    Scratch<Index> order_;
    Index size_ = 0, rank_ = 0;
};

// For a cluster with weighted rows Z and residuals e, the move d solves (I - Z'Z) d = Z'e, or is
// Z'r with (I - ZZ') r = e where that system is smaller. Held-out residuals are e + Z d.
// Returns how many directions were written to `lone`.
Index leave_clusters_out(const ClusterJob& job) {
    const Index width = job.width, pitch = width + 1;
    Index longest = 0, found = 0;
    for (Index g = 0; g < job.clusters; ++g) longest = larger(longest, job.bounds[g + 1] - job.bounds[g]);
    const Index most = smaller(longest, width), piece = smaller(longest, larger(width, 8 * tile_rows));
    SmallSystem system(most);
    Multiplier multiplier(most);
    Scratch<double> x(width), weighted(job.weights ? piece * pitch : 0);

    for (Index g = 0; g < job.clusters; ++g) {
        const Index first = job.bounds[g], count = job.bounds[g + 1] - first;
        const bool by_rows = count <= width;
        const Index size = by_rows ? count : width;
        double *move = job.moves + g * width, *score = job.scores + g * width;
        const double* z = nullptr;
        clear<double>(system.matrix, size * size);
        for (Index start = 0; start < count; start += piece) {
            const Index rows = smaller(piece, count - start);
            z = job.rows + (first + start) * pitch;
            if (job.weights) {
                clear<double>(weighted, rows * pitch);
                for (Index i = 0; i < rows; ++i)
                    add_scaled(weighted + i * pitch, z + i * pitch,
                               __builtin_sqrt(job.weights[first + start + i]), pitch);
                z = weighted;
            }
            for (Index i = 0; i < rows; ++i) add_scaled(score, z + i * pitch, z[i * pitch + width], width);
            const Matrix m = by_rows ? Matrix{z, rows, width, pitch, 1} : Matrix{z, width, rows, 1, pitch};
            multiplier.add(m, m, system.matrix);
        }
        for (Index i = 0; i < size * size; ++i) system.matrix[i] = -system.matrix[i];
        for (Index i = 0; i < size; ++i) {
            system.matrix[i * (size + 1)] += 1;
            x[i] = by_rows ? z[i * pitch + width] : score[i];
        }
        auto to_coefficients = [&](double* out) {
            if (!by_rows) return void(std::memcpy(out, x, width * sizeof(double)));
            for (Index i = 0; i < count; ++i) add_scaled(out, z + i * pitch, x[i], width);
        };
        const Index rank = system.eliminate(size, x, job.tolerance), known = found;
        system.substitute(x);
        to_coefficients(move);

        for (Index free = rank; free < size && found < width; ++free, ++found) {
            double* direction = job.lone + found * width;
            system.substitute(x, free);
            to_coefficients(direction);
            for (Index k = known; k < found; ++k)
                add_scaled(direction, job.lone + k * width, -dot(direction, job.lone + k * width, width), width);
            const double length = __builtin_sqrt(dot(direction, direction, width));
            for (Index j = 0; j < width; ++j) direction[j] /= length;
            add_scaled(move, direction, -dot(move, direction, width), width);
        }
        for (Index i = first; i < first + count; ++i) {
            const double* row = job.rows + i * pitch;
            double& held_out = job.held_out[i] = row[width] + dot(row, move, width);
            for (Index k = known; k < found; ++k) {
                const double along = dot(row, job.lone + k * width, width);
                if (along * along > 1e-14 * dot(row, row, width)) held_out = not_a_number;
            }
        }
    }
    return found;
}

}  // namespace
}  // namespace riskfit
