// The lasso and the elastic net at one strength, from cross-products.
//
// Coordinate descent finds most of the non-zero coefficients cheaply, but crawls where columns are
// correlated. An active-set method then finishes exactly.
#pragma once
#include "simd.hpp"

namespace riskfit {
namespace {

class Lasso {
   public:
    explicit Lasso(const LassoJob& job)
        : job_(job), beta_(job.coefficients), gradient_(job.size), sign_(job.size), work_(job.size),
          turns_(2 * job.size), active_(job.active), count_(job.active[job.size]) {
        std::memcpy(gradient_, job.target, job.size * sizeof(double));
        for (Index j = 0; j < job.size; ++j) {
            if (beta_[j] != job.centre[j]) add_scaled(gradient_, column(j), job.centre[j] - beta_[j], job.size);
            largest_ = larger(largest_, __builtin_fabs(job.target[j]));
        }
    }

    bool solve() {
        // Sweeps go on until they have cost about as much as the rest of the factor would.
        for (Index done = 0, k = 0; done < 2 + k * (k - count_) / (8 * job_.size + 1); ++done)
            if (sweep(k) <= tolerance() / 4) return true;
        for (Index i = count_; i-- > 0;)
            if (beta_[active_[i]] == 0) leave(i);
            else sign_[active_[i]] = __builtin_copysign(1.0, beta_[active_[i]]);
        for (Index j = 0; j < job_.size; ++j)
            if (beta_[j] != 0 && sign_[j] == 0 && !enter(j, beta_[j])) return false;
        for (Index round = 0; round < 100 + 10 * job_.size; ++round) {
            for (Index i = 0; i < count_; ++i) work_[i] = descent(active_[i]);
            forward(), backward();
            if (advance(count_, 1) >= 0) continue;
            Index worst = -1;
            double most = tolerance();
            for (Index j = 0; j < job_.size; ++j)
                if (sign_[j] == 0 && __builtin_fabs(gradient_[j]) - job_.absolute[j] > most)
                    worst = j, most = __builtin_fabs(gradient_[j]) - job_.absolute[j];
            if (worst < 0) return true;
            if (!enter(worst, gradient_[worst])) return false;
        }
        return false;
    }

   private:
    const double* column(Index j) {
        if (!job_.columns) return job_.gram + j * job_.size;
        Index& used = job_.slots[job_.size];
        if (!job_.slots[j]) {
            if (used == job_.capacity) clear(job_.slots, job_.size + 1);
            double* out = job_.gram + used * job_.size;
            for (Index k = 0; k < job_.size; ++k)
                out[k] = dot(job_.columns + j * job_.rows, job_.columns + k * job_.rows, job_.rows);
            job_.slots[j] = ++used;
        }
        return job_.gram + (job_.slots[j] - 1) * job_.size;
    }

    // How much of a gradient could be rounding.
    double tolerance() const {
        double total = largest_;
        for (Index j = 0; j < job_.size; ++j) total += __builtin_fabs(beta_[j] - job_.centre[j]);
        return 1e-14 * total;
    }

    double descent(Index j) const { return gradient_[j] - job_.square[j] * beta_[j] - job_.absolute[j] * sign_[j]; }
    double* row(Index i) const { return job_.factor + i * (i + 1) / 2; }

    void set(Index j, double value) {
        if (value != beta_[j]) add_scaled(gradient_, column(j), beta_[j] - value, job_.size);
        beta_[j] = value;
    }

    double sweep(Index& nonzero) {
        double change = 0;
        nonzero = 0;
        for (Index j = 0; j < job_.size; ++j) {
            const double free = gradient_[j] + beta_[j], size = __builtin_fabs(free) - job_.absolute[j];
            const double value = size > 0 ? __builtin_copysign(size, free) / (1 + job_.square[j]) : 0;
            change = larger(change, __builtin_fabs(value - beta_[j]));
            nonzero += value != 0;
            set(j, value);
        }
        return change;
    }

    void forward() {
        for (Index i = 0; i < count_; ++i) work_[i] = (work_[i] - dot(row(i), work_, i)) / row(i)[i];
    }

    void backward() {
        for (Index i = count_; i-- > 0;) {
            work_[i] /= row(i)[i];
            add_scaled(work_, row(i), -work_[i], i);
        }
    }

    // Moves the first `moving` active coefficients along `work_`, by `length` or until one of them
    // reaches zero. That one leaves, and its place is returned; -1 is none.
    Index advance(Index moving, double length) {
        Index blocked = -1;
        for (Index i = 0; i < moving; ++i) {
            const Index j = active_[i];
            if (job_.absolute[j] > 0 && work_[i] * sign_[j] < 0 && -beta_[j] / work_[i] < length)
                blocked = i, length = -beta_[j] / work_[i];
        }
        if (length == infinity) return -1;
        for (Index i = 0; i < moving; ++i)
            set(active_[i], i == blocked ? 0 : beta_[active_[i]] + length * work_[i]);
        if (blocked >= 0) sign_[active_[blocked]] = 0;
        if (blocked >= 0 && blocked < count_) leave(blocked);
        return blocked;
    }

    // A column that the active ones already span trades places with one of them, or stays out.
    bool enter(Index j, double side) {
        sign_[j] = __builtin_copysign(1.0, side);
        while (sign_[j] != 0) {
            if (count_ == job_.capacity) return false;
            const double* products = column(j);
            for (Index i = 0; i < count_; ++i) work_[i] = products[active_[i]];
            forward();
            const double pivot = products[j] + job_.square[j] - dot(work_, work_, count_);
            std::memcpy(row(count_), work_, count_ * sizeof(double));
            active_[count_] = j;
            if (pivot <= 1e-4) backward();
            if (pivot > 1e-4 || pivot > 1e-14 * (1 + dot(work_, work_, count_))) {
                row(count_)[count_] = __builtin_sqrt(pivot);
                ++count_;
                return true;
            }
            work_[count_] = -1;
            double gain = 0;
            for (Index i = 0; i <= count_; ++i) gain += work_[i] * descent(active_[i]);
            if (gain < 0)
                for (Index i = 0; i <= count_; ++i) work_[i] = -work_[i];
            if (advance(count_ + 1, infinity) < 0) return false;
        }
        return true;
    }

    // Deletes a row of the factor, and rotates the later ones back into a triangle.
    void leave(Index place) {
        for (Index i = place + 1; i < count_; ++i) {
            double* entries = row(i);
            for (Index k = place; k < i; ++k) {
                const double a = entries[k], b = entries[k + 1];
                if (k == i - 1) {
                    const double length = __builtin_sqrt(a * a + b * b);
                    turns_[2 * k] = a / length, turns_[2 * k + 1] = b / length;
                }
                entries[k] = turns_[2 * k] * a + turns_[2 * k + 1] * b;
                entries[k + 1] = turns_[2 * k] * b - turns_[2 * k + 1] * a;
            }
            std::memcpy(row(i - 1), entries, i * sizeof(double));
            active_[i - 1] = active_[i];
        }
        --count_;
    }

    const LassoJob& job_;
    double* beta_;
    Scratch<double> gradient_, sign_, work_, turns_;
    Index* active_;
    Index& count_;
    double largest_ = 0;
};

bool lasso(const LassoJob& job) { return Lasso(job).solve(); }

}  // namespace
}  // namespace riskfit
