"""The sizes at which a figure is computed in another way. None changes what the figure means.

They are read as `thresholds.NAME` when they are needed, so that a test can lower each and run both
sides on a small table.
"""

# Up to this many rows times columns squared, cross-products are always in double-double.
DOUBLE_DOUBLE_WORK = 1 << 21
# Past this many columns a double-double factor takes seconds, so the aim is 10 digits and not 13.
WIDE_COLUMNS = 600
# Up to this many columns, one kernel makes a whole pass of Newton's method.
FUSED_COLUMNS = 48
# Past four times this many rows, Newton's method starts from the fit to a sample.
SAMPLE_ROWS = 1 << 15
# Past this many rows, a quantile's simplex holds only those that lie near a smoothed fit.
SIMPLEX_ROWS = 4096

# Past this many levels, a pooled category is eliminated and has no columns. A fit in time, which is
# made again for each tested period, eliminates smaller ones too.
CODED_LEVELS, FORECAST_CODED_LEVELS = 2_000, 100
# Past this many levels beside the largest eliminated category's, their cross-tabulation is sparse.
DENSE_LEVELS = 24
# Past this many multiplications for their factor, or this many entries in their matrix, those
# levels are solved by conjugate gradients, and their leverage comes from random projections.
FACTOR_WORK, FACTOR_ENTRIES = 5e9, 3e7
# Past this many rows times those levels squared, a cluster that is left out moves each eliminated
# category's effects as if the others stayed.
JACKKNIFE_WORK = 1e10

# With this many rows or clusters for each tuned strength, tuning flatters the risk by about 1% at
# most, so the hold-out keeps the strengths.
UNITS_PER_STRENGTH = 200
# Past this many rows or clusters, or this many rows in them, it keeps a flexible search's choices.
SEARCH_UNITS, SEARCH_ROWS = 2_000, 200_000
# Past this many rows times columns squared, clusters that need new choices are held out in folds.
CLUSTER_WORK = 2e9
# Doubtful rows or clusters get a refit each while all those take about this many multiplications.
# More are dealt among the refits.
REFIT_WORK = 2e9
# Past this many rows, the size of the error is fitted to a sample of about as many.
SPREAD_ROWS = 30_000
# Past this many columns, a flexible fit keeps its covariance as so many random combinations.
COVARIANCE_ROOTS = 200
# Past this many tested periods, neighbours share a refit. A flexible search is repeated for about
# this many rows in all.
FORWARD_FITS, FORWARD_SEARCH_ROWS = 100, 50_000
# An explanation's background is sampled past this many rows: fewer if it must be crossed with each.
BACKGROUND, CROSSED_BACKGROUND = 20_000, 1_000
