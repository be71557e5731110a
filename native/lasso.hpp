// The lasso and the elastic net along a path of strengths, from cross-products.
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
        : job_(job), absolute_(job.absolute), square_(job.square), beta_(job.coefficients), gradient_(job.size),
          sign_(job.size), work_(job.size), change_(job.size), turns_(2 * job.size),
          active_(job.active), count_(job.active[job.size]) {
        std::memcpy(gradient_, job.target, job.size * sizeof(double));
        for (Index j = 0; j < job.size; ++j) {
            if (beta_[j] != job.centre[j]) add_scaled(gradient_, column(j), job.centre[j] - beta_[j], job.size);
            largest_ = larger(largest_, __builtin_fabs(job.target[j]));
        }
    }

    // Gives how many of the strengths it solved for.
    Index follow() {
        const Index size = job_.size, bytes = size * sizeof(double);
        for (Index fit = 0; fit < job_.fits; ++fit, absolute_ += size, square_ += size) {
            if (fit) beta_ = static_cast<double*>(std::memcpy(beta_ + size, beta_, bytes));
            if (fit && std::memcmp(square_, square_ - size, bytes)) count_ = 0;
            if (!solve()) return fit;
        }
        return job_.fits;
    }

   private:
    bool solve() {
        Index k = 0;
        for (Index j = 0; j < job_.size; ++j) k += beta_[j] != 0, sign_[j] = 0;
        // Sweeps go on until they have cost about as much as the rest of the factor would.
        if (!count_ || k > count_)
            for (Index done = 0; done < 2 + k * (k - count_) / (8 * job_.size + 1); ++done)
                if (sweep(k) <= tolerance() / 4) return true;
        for (Index i = count_; i-- > 0;)
            if (beta_[active_[i]] == 0) leave(i);
            else sign_[active_[i]] = __builtin_copysign(1.0, beta_[active_[i]]);
        for (Index j = 0; j < job_.size; ++j)
            if (beta_[j] != 0 && sign_[j] == 0 && !enter(j, beta_[j])) return false;
        for (Index round = 0; round < 100 + 10 * job_.size; ++round) {
            if (!newton_step()) continue;
            // The worst column is sure to move. Others come in too while they are nearly orthogonal.
            Index worst = -1;
            const double least = tolerance();
            for (Index j = 0; j < job_.size; ++j)
                if (excess(j) > least + (worst < 0 ? 0 : excess(worst))) worst = j;
            if (worst < 0) return true;
            const Index before = count_;
            if (!enter(worst, gradient_[worst])) return false;
            if (round < 8 && count_ > before) enter_others(worst, least);
        }
        return false;
    }

    // How far an inactive column's slope is beyond what its penalty holds at zero.
    double excess(Index j) const { return sign_[j] == 0 ? __builtin_fabs(gradient_[j]) - absolute_[j] : 0; }

    void enter_others(Index worst, double least) {
        if (row(count_ - 1)[count_ - 1] < 0.5) return;
        for (Index j = 0; j < job_.size; ++j) {
            if (j == worst || excess(j) <= least) continue;
            if (count_ == job_.capacity) return;
            const double pivot = extend(j);
            if (pivot < 0.25) return;
            sign_[j] = __builtin_copysign(1.0, gradient_[j]);
            row(count_)[count_] = __builtin_sqrt(pivot);
            ++count_;
        }
    }

    // To the minimum over the active columns with their signs. False if one reached zero first.
    bool newton_step() {
        for (Index i = 0; i < count_; ++i) work_[i] = descent(active_[i]);
        forward(), backward();
        return advance(count_, 1) < 0;
    }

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

    double descent(Index j) const { return gradient_[j] - square_[j] * beta_[j] - absolute_[j] * sign_[j]; }
    double* row(Index i) const { return job_.factor + i * (i + 1) / 2; }

    void set(Index j, double value) {
        if (value != beta_[j]) add_scaled(gradient_, column(j), beta_[j] - value, job_.size);
        beta_[j] = value;
    }

    double sweep(Index& nonzero) {
        const double least = tolerance() / 4;
        double change = 0;
        nonzero = 0;
        for (Index j = 0; j < job_.size; ++j) {
            const double free = gradient_[j] + beta_[j], size = __builtin_fabs(free) - absolute_[j];
            const double value = size > (beta_[j] == 0 ? least : 0) ? __builtin_copysign(size, free) / (1 + square_[j]) : 0;
            change = larger(change, __builtin_fabs(value - beta_[j]));
            nonzero += value != 0;
            set(j, value);
        }
        return change;
    }

    // Both substitutions take four rows of the factor at a time, and then the triangle among them.
    void forward() {
        double* work = work_;
        Index i = 0;
        for (; i + 4 <= count_; i += 4) {
            const double* rows[4] = {row(i), row(i + 1), row(i + 2), row(i + 3)};
            Vec sums[4] = {};
            Index done = 0;
            for (; done + lanes <= i; done += lanes)
                UNROLL for (int r = 0; r < 4; ++r)
                    sums[r] = multiply_add(load(rows[r] + done), -load(work + done), sums[r]);
            add_sums(work + i, sums);
            UNROLL for (int r = 0; r < 4; ++r) {
                double rest = work[i + r];
                for (Index k = done; k < i + r; ++k) rest -= rows[r][k] * work[k];
                work[i + r] = rest * (1 / rows[r][i + r]);
            }
        }
        for (; i < count_; ++i) work[i] = (work[i] - dot(row(i), work, i)) / row(i)[i];
    }

    void backward() {
        double* work = work_;
        Index i = count_;
        while (i % 4) --i, work[i] /= row(i)[i], add_scaled(work, row(i), -work[i], i);
        while ((i -= 4) >= 0) {
            const double* rows[4] = {row(i), row(i + 1), row(i + 2), row(i + 3)};
            const Index whole = i / lanes * lanes;
            Vec factors[4];
            UNROLL for (int r = 3; r >= 0; --r) {
                factors[r] = splat(-(work[i + r] *= 1 / rows[r][i + r]));
                for (Index k = whole; k < i + r; ++k) work[k] -= rows[r][k] * work[i + r];
            }
            for (Index k = 0; k < whole; k += lanes) {
                Vec rest = load(work + k);
                UNROLL for (int r = 0; r < 4; ++r) rest = multiply_add(load(rows[r] + k), factors[r], rest);
                store(work + k, rest);
            }
        }
    }

    // Moves the first `moving` active coefficients along `work_`, by `length` or until one of them
    // reaches zero. That one leaves, and its place is returned; -1 is none.
    Index advance(Index moving, double length) {
        Index blocked = -1;
        for (Index i = 0; i < moving; ++i) {
            const Index j = active_[i];
            if (absolute_[j] > 0 && work_[i] * sign_[j] < 0 && -beta_[j] / work_[i] < length)
                blocked = i, length = -beta_[j] / work_[i];
        }
        if (length == infinity) return -1;
        // A Newton step shrinks the active columns' descents by its length, which leaves only the
        // others' to be computed. That is less work once most are active.
        const bool known = moving == count_ && 2 * count_ > job_.size && !job_.columns;
        if (known) clear<double>(change_, job_.size);
        for (Index i = 0; i < moving; ++i) {
            const Index j = active_[i];
            const double value = i == blocked ? 0 : beta_[j] + length * work_[i];
            if (!known) {
                set(j, value);
                continue;
            }
            change_[j] = value - beta_[j];
            gradient_[j] += square_[j] * change_[j] - length * descent(j);
            beta_[j] = value;
        }
        for (Index j = 0; known && j < job_.size; ++j)
            if (sign_[j] == 0) gradient_[j] -= dot(column(j), change_, job_.size);
        if (blocked >= 0) sign_[active_[blocked]] = 0;
        if (blocked >= 0 && blocked < count_) leave(blocked);
        return blocked;
    }

    // Writes the factor's next row for this column, but for its diagonal, whose square is returned.
    double extend(Index j) {
        const double* products = column(j);
        for (Index i = 0; i < count_; ++i) work_[i] = products[active_[i]];
        forward();
        std::memcpy(row(count_), work_, count_ * sizeof(double));
        active_[count_] = j;
        return products[j] + square_[j] - dot(work_, work_, count_);
    }

    // A column that the active ones already span trades places with one of them, or stays out.
    bool enter(Index j, double side) {
        sign_[j] = __builtin_copysign(1.0, side);
        while (sign_[j] != 0) {
            if (count_ == job_.capacity) return false;
            const double pivot = extend(j);
            if (pivot <= 1e-4) backward();
            if (pivot > 1e-4 || pivot > 1e-14 * (1 + dot(work_, work_, count_))) {
                row(count_)[count_] = __builtin_sqrt(pivot);
                ++count_;
                return true;
            }
            work_[count_] = -1;
            double gain = 0;
            for (Index i = 0; i <= count_; ++i) gain += work_[i] * descent(active_[i]);
            // Twin columns tie. The newcomer then gives way, or the path would zigzag between them.
            if (__builtin_fabs(gain) <= tolerance() / 2 && beta_[j] != 0 ? sign_[j] < 0 : gain < 0)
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
    const double *absolute_, *square_;
    double* beta_;
    Scratch<double> gradient_, sign_, work_, change_, turns_;
    Index* active_;
    Index& count_;
    double largest_ = 0;
};

Index lasso(const LassoJob& job) { return Lasso(job).follow(); }

}  // namespace
}  // namespace riskfit
