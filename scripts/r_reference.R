# Records R's answers for tests/inference/test_r.py, each beside the call that gave it.
#
#   Rscript scripts/r_reference.R [PYTHON]
#
# The data sets are those that statsmodels ships, so PYTHON must have it.
suppressMessages({
  library(MASS); library(sandwich); library(pscl); library(survival); library(nnet)
  library(statmod); library(jsonlite)
})

python <- c(commandArgs(TRUE), "python")[1]
used <- c("anes96", "cancer", "ccard", "committee", "cpunish", "engel", "fair", "grunfeld", "heart",
          "longley", "scotland", "spector", "stackloss", "star98", "statecrime", "strikes")
export <- "import sys, statsmodels.datasets as d
for name in sys.argv[2:]:
    getattr(d, name).load_pandas().data.to_csv(f'{sys.argv[1]}/{name}')"
stopifnot(system2(python, c("-c", shQuote(export), tempdir(), used)) == 0)
for (name in used) assign(name, read.csv(file.path(tempdir(), name)))

tight <- glm.control(epsilon = 1e-13, maxit = 200)
se <- function(v) sqrt(diag(v))
# glm's covariance uses the weights of its last iteration but one, so it is restarted at its optimum.
fit_glm <- function(formula, family, data, ...) {
  call <- match.call()
  call[[1]] <- quote(glm)
  call$control <- quote(tight)
  first <- suppressWarnings(eval.parent(call))
  call$start <- coef(first)
  suppressWarnings(eval.parent(call))
}

glm_fits <- alist(
  spector_logit = fit_glm(GRADE ~ GPA + TUCE + PSI, binomial, spector),
  spector_probit = fit_glm(GRADE ~ GPA + TUCE + PSI, binomial("probit"), spector),
  star98 = fit_glm(NABOVE / (NABOVE + NBELOW) ~ LOWINC + PERASIAN + AVYRSEXP, binomial("cloglog"),
                   star98, weights = NABOVE + NBELOW),
  star98_quasi = fit_glm(NABOVE / (NABOVE + NBELOW) ~ LOWINC + PERASIAN + AVYRSEXP, quasibinomial,
                         star98, weights = NABOVE + NBELOW),
  cpunish = fit_glm(EXECUTIONS ~ INCOME + PERPOVERTY + SOUTH, poisson, cpunish),
  cancer = fit_glm(cancer ~ log(population), quasipoisson, cancer, offset = log(population)),
  scotland = fit_glm(YES ~ COUTAX + UNEMPF + MOR, Gamma, scotland),
  engel = fit_glm(foodexp ~ log(income), Gamma("log"), engel),
  strikes = fit_glm(duration ~ iprod, inverse.gaussian("log"), strikes),
  longley = fit_glm(TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR, gaussian, longley),
  stackloss = fit_glm(STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC, gaussian, stackloss),
  ccard = fit_glm(AVGEXP ~ AGE + INCOME + OWNRENT, tweedie(1.5, 0), ccard),
  grunfeld = fit_glm(invest ~ value + capital, gaussian, grunfeld)
)
of_glm <- alist(params = coef(m), se = se(vcov(m)), pvalues = coef(summary(m))[, 4],
                deviance = deviance(m), null_deviance = m$null.deviance, aic = AIC(m), bic = BIC(m))

cases <- lapply(glm_fits, function(call) list(fit = call, values = of_glm))
also <- function(name, ...) {
  cases[[name]]$values <<- c(cases[[name]]$values, eval(substitute(alist(...))))
}
for (name in c("spector_probit", "scotland")) {
  also(name,
    HC0 = se(vcovHC(m, "HC0")), HC1 = se(vcovHC(m, "HC1")),
    HC2 = se(vcovHC(m, "HC2")), HC3 = se(vcovHC(m, "HC3")),
    leverage = hatvalues(m), cooks_distance = cooks.distance(m), standardized = rstandard(m),
    deviance_residuals = resid(m), pearson = resid(m, "pearson"),
    response = resid(m, "response"), working = resid(m, "working"),
    profile = suppressMessages(confint(profile(m, alpha = 0.01, del = 0.05, maxsteps = 100))),
    mean_se = predict(m, type = "response", se.fit = TRUE)$se.fit,
    drops = anova(m)$Deviance[-1],
    score = anova(update(m, as.formula(paste(". ~", labels(terms(m))[1])), start = NULL), m,
                  test = "Rao")[2, "Pr(>Chi)"])
}
also("spector_probit", drop_pvalues = anova(m, test = "LRT")[-1, "Pr(>Chi)"])
also("scotland", drop_pvalues = anova(m, test = "F")[-1, "Pr(>F)"])
also("star98", HC3 = se(vcovHC(m, "HC3")), leverage = hatvalues(m)[1:10],
     pearson = resid(m, "pearson")[1:10], deviance_residuals = resid(m)[1:10])
also("grunfeld", clustered = se(vcovCL(m, ~firm)), clustered_HC1 = se(vcovCL(m, ~firm, "HC1")))

other <- function(name, fit, ...) {
  cases[[name]] <<- list(fit = substitute(fit), values = eval(substitute(alist(...))))
}
other("committee", glm.nb(BILLS104 ~ SIZE + STAFF + PRESTIGE, committee,
                          control = glm.control(1e-13, 200)),
  params = coef(m), log_theta = log(m$theta), loglik = logLik(m), aic = AIC(m),
  deviance = deviance(m), null_deviance = m$null.deviance, leverage = hatvalues(m),
  cooks_distance = cooks.distance(m))
# zeroinfl and polr take their Hessian by finite differences, which need a shorter step.
other("anes96_zeros", zeroinfl(TVnews ~ age + educ, anes96, reltol = 1e-16, ndeps = rep(1e-6, 6)),
  params = matrix(coef(m), ncol = 2), se = matrix(se(vcov(m)), ncol = 2), loglik = logLik(m),
  aic = AIC(m))
other("fair", polr(factor(rate_marriage) ~ religious + children, fair, Hess = TRUE,
                   control = list(reltol = 1e-16, ndeps = rep(1e-5, 6))),
  params = coef(m), cutpoints = m$zeta, se = se(vcov(m))[1:2], deviance = deviance(m), aic = AIC(m),
  null_deviance = deviance(update(m, . ~ 1, control = list(reltol = 1e-16))))
other("anes96_parties", multinom(relevel(factor(PID), "6") ~ selfLR + educ, anes96, Hess = TRUE,
                                 reltol = 1e-16, maxit = 1000, trace = FALSE),
  params = t(coef(m)), se = t(summary(m)$standard.errors), deviance = deviance(m), aic = AIC(m))
other("heart", survreg(Surv(survival, censors) ~ age, heart, rel.tolerance = 1e-13),
  params = coef(m), se = se(vcov(m))[1:2], log_shape = -log(m$scale), loglik = logLik(m),
  aic = AIC(m), HC0 = se(vcov(update(m, robust = TRUE)))[1:2])
other("statecrime", mgcv::gam(I(poverty / 100) ~ hs_grad + urban, mgcv::betar(), statecrime,
                              method = "ML", control = list(epsilon = 1e-13, newton = list(conv.tol = 1e-13))),
  params = coef(m), log_precision = log(m$family$getTheta(TRUE)), loglik = logLik(m))

text <- function(call) gsub(" +", " ", paste(deparse(call), collapse = ""))
recorded <- lapply(cases, function(case) {
  assign("m", eval(case$fit, globalenv()), globalenv())
  values <- lapply(case$values, function(call) {
    value <- unname(unclass(eval(call, globalenv())))
    list(call = text(call), value = if (is.matrix(value)) value else as.vector(value))
  })
  c(list(m = text(case$fit)), Filter(function(entry) !anyNA(entry$value), values))
})
packages <- c("base", "MASS", "sandwich", "pscl", "survival", "nnet", "statmod", "mgcv")
recorded$versions <- sapply(packages, function(p) format(packageVersion(p)), simplify = FALSE)
write_json(recorded, "tests/inference/r_reference.json", digits = I(10), auto_unbox = TRUE, pretty = TRUE)
