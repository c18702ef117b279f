# The glmnet peer of lasso.py: prints seconds and error for each tolerance, until one is accurate.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  file <- file.path(arguments[1], name)
  readBin(file, "double", file.size(file) / 8)
}
y <- read("y")
alphas <- read("alphas")
X <- matrix(read("X"), nrow = length(y))
params <- matrix(read("params"), ncol = length(alphas))
glmnet.control(fdev = 0, devmax = 1)
skip <- as.integer(arguments[3])
for (tol in 10^-((9 + skip):16)) {
  seconds <- system.time(
    fit <- glmnet(X, y, "binomial", lambda = alphas, standardize = FALSE, thresh = tol, maxit = 1e8)
  )[["elapsed"]]
  miss <- max(abs(as.matrix(coef(fit)) - params)) / max(abs(params))
  cat(seconds, miss, "\n")
  flush(stdout())
  if (miss <= as.numeric(arguments[2])) break
}
