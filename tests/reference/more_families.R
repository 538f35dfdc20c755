# Values for the beta, truncated, survival and Tweedie families, and for modelled dispersion.
# Run from this folder: Rscript more_families.R
suppressMessages({library(betareg); library(glmmTMB); library(survival); library(jsonlite)})
tables <- "../../src/linkfit/datasets/tables/"
load <- function(name) read.csv(paste0(tables, name, ".csv"), stringsAsFactors = TRUE)
air <- subset(load("airquality"), !is.na(Ozone))
air$share <- air$Ozone / 200
quine <- load("quine")
authors <- subset(load("bioChemists"), art > 0)
lung <- load("lung")
out <- list()

for (link in c("logit", "cloglog")) {
  m <- betareg(share ~ Temp + Wind, air, link = link, hessian = TRUE, reltol = 1e-15)
  out[[paste0("beta_", link)]] <- list(
    coef = coef(m)[1:3], theta = coef(m)[[4]], loglik = c(logLik(m)), aic = AIC(m),
    fitted = fitted(m)[1:3], pearson = residuals(m, "pearson")[1:3])
}

# nlminb stops early, so finish with Newton's method on TMB's exact gradient. glmmTMB's dispersion
# is the log of an SD or of a precision, and `turn` takes it to that of a variance.
tmb <- function(formula, data, family, dispersion = ~1, turn = -1) {
  m <- glmmTMB(formula, data, family, dispformula = dispersion)
  p <- m$fit$par
  for (step in 1:3) {
    information <- numDeriv::jacobian(m$obj$gr, p)
    p <- p - solve(information, c(m$obj$gr(p)))
  }
  scale <- ifelse(names(p) == "betadisp", turn, 1)
  list(parameters = p * scale, se = sqrt(diag(solve(information))) * abs(scale),
       loglik = -c(m$obj$fn(p)), aic = 2 * c(m$obj$fn(p)) + 2 * length(p),
       fitted = predict(m, type = "response")[1:3])
}
trials <- cbind(Days, 190 - Days) ~ Eth + Sex
out$beta <- tmb(share ~ Temp + Wind, air, beta_family())
out$beta_binomial <- tmb(trials, quine, betabinomial())
out$truncated_poisson <- tmb(art ~ kid5 + ment, authors, truncated_poisson())
out$truncated_negative_binomial <- tmb(art ~ kid5 + ment, authors, truncated_nbinom2())
out$gaussian_dispersion <- tmb(Ozone ~ Temp + Wind, air, gaussian(), ~Wind, 2)
out$gamma_dispersion <- tmb(Ozone ~ Temp + Wind, air, Gamma("log"), ~Temp)
out$beta_dispersion <- tmb(share ~ Temp + Wind, air, beta_family(), ~Wind)
out$negative_binomial_dispersion <- tmb(Days ~ Eth + Sex, quine, nbinom2(), ~Eth)
out$beta_binomial_dispersion <- tmb(trials, quine, betabinomial(), ~Eth)
out$tweedie <- tmb(Days ~ Eth + Sex, quine, glmmTMB::tweedie(), turn = 1)

for (dist in c("weibull", "lognormal")) {
  tight <- survreg.control(rel.tolerance = 1e-13)
  m <- survreg(Surv(time, status) ~ age + sex, lung, dist = dist, control = tight)
  se <- sqrt(diag(vcov(m)))
  out[[dist]] <- list(
    coef = coef(m), se = se[1:3], sigma = m$scale * c(1, se[[4]]), loglik = m$loglik[2],
    aic = AIC(m), median = predict(m, type = "quantile", p = 0.5)[1:3],
    residuals = residuals(m, "deviance")[1:6], null_loglik = m$loglik[1],
    robust = sqrt(diag(vcov(update(m, robust = TRUE))))[1:3])
}
curve <- survfit(Surv(time, status) ~ 1, lung[lung$sex == 2, ], conf.type = "log-log")
out$kaplan_meier <- unclass(summary(curve, times = c(100, 300, 700)))[c("surv", "lower", "upper")]

writeLines(toJSON(out, digits = 13, auto_unbox = TRUE), "more_families.json")
