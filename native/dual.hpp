// The elastic net on more columns than rows, by Newton's method on its dual.
//
// The residuals r give every coefficient, b = soft(X r, absolute) / square, so the equations
// r + X'b = response have one unknown for each row, however many coefficients are not zero.
#pragma once
#include "matrices.hpp"

namespace riskfit {
namespace {

class Dual {
   public:
    explicit Dual(const DualJob& job)
        : job_(job), rows_(job.rows), residuals_(rows_), gradient_(rows_), step_(rows_), products_(job.size),
          moves_(job.size), signs_(job.size), hessian_(rows_ * rows_), factor_(rows_ * rows_) {
        std::memcpy(residuals_, job.response, rows_ * sizeof(double));
        for (Index j = 0; j < job.size; ++j)
            if (job.coefficients[j] != 0) add_scaled(residuals_, column(j), -job.coefficients[j], rows_);
        for (Index j = 0; j < job.size; ++j) products_[j] = dot(column(j), residuals_, rows_);
        for (Index i = 0; i < rows_; ++i) hessian_[i * (rows_ + 1)] = 1;
    }

    bool solve() {
        // The dual is quadratic while no coefficient changes sign, so a step that changes none is
        // exact. One more step with the same factor clears its rounding.
        for (Index round = 0, settled = 0; round < 500; ++round) {
            const bool changed = update();
            settled = changed ? 0 : settled + 1;
            if (settled > 1) return true;
            if (changed || !round) factorise();
            find_step();
            for (Index j = 0; j < job_.size; ++j) moves_[j] = dot(column(j), step_, rows_);
            const double length = search();
            add_scaled(residuals_, step_, length, rows_);
            add_scaled(products_, moves_, length, job_.size);
        }
        return false;
    }

   private:
    const double* column(Index j) const { return job_.columns + j * rows_; }

    double coefficient(Index j, double product) const {
        const double size = __builtin_fabs(product) - job_.absolute[j];
        return size > 0 ? __builtin_copysign(size, product) / job_.square[j] : 0;
    }

    // Sets the coefficients, the gradient and the Hessian, and says whether any sign changed.
    bool update() {
        bool changed = false;
        for (Index i = 0; i < rows_; ++i) gradient_[i] = job_.response[i] - residuals_[i];
        for (Index j = 0; j < job_.size; ++j) {
            const double value = job_.coefficients[j] = coefficient(j, products_[j]);
            const int sign = job_.absolute[j] == 0 ? 1 : (value > 0) - (value < 0);
            if (value != 0) add_scaled(gradient_, column(j), -value, rows_);
            if (const int entering = (sign != 0) - (signs_[j] != 0))
                for (Index i = 0; i < rows_; ++i)
                    if (const double size = entering * column(j)[i] / job_.square[j]; size != 0)
                        add_scaled(hessian_ + i * rows_, column(j), size, i + 1);
            changed |= sign != signs_[j];
            signs_[j] = sign;
        }
        return changed;
    }

    // No pivot is below 1 in exact arithmetic, since the Hessian is the identity plus squares.
    void factorise() {
        for (Index i = 0; i < rows_; ++i)
            for (Index k = 0; k <= i; ++k) {
                double* row = factor_ + i * rows_;
                const double rest = hessian_[i * rows_ + k] - dot(row, factor_ + k * rows_, k);
                row[k] = k < i ? rest / factor_[k * (rows_ + 1)]
                               : __builtin_sqrt(larger(rest, 1 + 1e-15 * hessian_[i * rows_ + k]));
            }
    }

    void find_step() {
        for (Index i = 0; i < rows_; ++i)
            step_[i] = (gradient_[i] - dot(factor_ + i * rows_, step_, i)) / factor_[i * (rows_ + 1)];
        for (Index i = rows_; i-- > 0;) {
            step_[i] /= factor_[i * (rows_ + 1)];
            add_scaled(step_, factor_ + i * rows_, -step_[i], i);
        }
    }

    // How far along the step the dual stops rising, if that is short of the whole step.
    double search() const {
        const double rise = dot(gradient_, step_, rows_), squares = dot(step_, step_, rows_);
        double low = 0, high = 1, length = 1;
        for (int trial = 0; trial < 60; ++trial) {
            double slope = rise - length * squares, curvature = squares;
            for (Index j = 0; j < job_.size; ++j) {
                const double value = coefficient(j, products_[j] + length * moves_[j]);
                slope -= (value - job_.coefficients[j]) * moves_[j];
                if (value != 0) curvature += moves_[j] * moves_[j] / job_.square[j];
            }
            if (!(rise > 0) || __builtin_fabs(slope) <= 1e-3 * rise || (length == 1 && slope > 0)) break;
            (slope > 0 ? low : high) = length;
            length += slope / curvature;
            if (!(low < length && length < high)) length = (low + high) / 2;
        }
        return length;
    }

    const DualJob& job_;
    const Index rows_;
    Scratch<double> residuals_, gradient_, step_, products_, moves_;
    Scratch<int> signs_;
    Scratch<double> hessian_, factor_;
};

bool dual_elastic_net(const DualJob& job) { return Dual(job).solve(); }

}  // namespace
}  // namespace riskfit
