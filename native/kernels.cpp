// One build of the kernels. The compiler is given BUILD, its name, and LANES, its vector width.
#include "clusters.hpp"
#include "columns.hpp"
#include "dual.hpp"
#include "folds.hpp"
#include "lasso.hpp"
#include "newton.hpp"
#include "panel.hpp"
#include "residuals.hpp"
#include "simplex.hpp"

namespace riskfit {

const Kernels BUILD = {exponentials, logarithms, logistic, add_columns, newton_rows, sketch, calibrate,
                       newton_pass,
                       moments, residual_sums, diagnose, whiten, combine, tally, bin, product, factor,
                       accumulate, leave_clusters_out, write_columns, whiten_columns, lasso, dual_elastic_net,
                       run_moments, fold_moments, fold_combine, extremes, splines, polynomials, simplex};

}  // namespace riskfit
