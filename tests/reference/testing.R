# Tests of terms, nested models, contrasts and fit, on the bundled tables.
# Run from the project's root: Rscript tests/reference/testing.R
suppressMessages({
  library(car); library(MASS); library(sandwich); library(lmtest); library(survey)
  library(pscl); library(nnet); library(logistf)
})
bundled <- function(name) {
  d <- read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
  d[] <- lapply(d, function(x) if (is.character(x)) factor(x, unique(x)) else x)
  d
}
birthwt <- bundled("birthwt"); quine <- bundled("quine"); warpbreaks <- bundled("warpbreaks")
insurance <- bundled("Insurance"); chemists <- bundled("bioChemists")
api <- bundled("apistrat"); housing <- bundled("housing"); menarche <- bundled("menarche")
housing$Sat <- ordered(housing$Sat, c("Low", "Medium", "High"))
tight <- glm.control(epsilon = 1e-14, maxit = 200)
out <- list()

# The statistic, df and p of each row that tests something other than the intercept.
tested <- function(table, statistic, df = "Df") {
  table <- as.data.frame(table)
  table <- table[!is.na(table[[statistic]]) & rownames(table) != "(Intercept)", ]
  list(statistic = table[[statistic]], df = abs(table[[df]]), p_value = table[[ncol(table)]])
}
ratio <- function(chi_square, df) {
  list(statistic = chi_square, df = df, p_value = pchisq(chi_square, df, lower.tail = FALSE))
}
summed <- function(code) {
  old <- options(contrasts = c("contr.sum", "contr.poly")); on.exit(options(old)); code
}

by_term <- function(formula, data, family) {
  fit <- function() do.call(glm, list(formula, family, data, control = tight))
  m <- fit()
  if (family$family %in% c("binomial", "poisson")) {
    list(tested(anova(m, test = "Chisq"), "Deviance"), tested(Anova(m), "LR Chisq"),
         tested(Anova(summed(fit()), type = 3), "LR Chisq"))
  } else {
    types <- list(Anova(m, test = "F"), Anova(summed(fit()), type = 3, test = "F"))
    c(list(tested(anova(m, test = "F"), "F")),
      lapply(types, function(table) tested(table, grep("^F", names(table), value = TRUE))))
  }
}
out$terms <- list(
  logistic = by_term(low ~ lwt * smoke + factor(race) * factor(ui), birthwt, binomial()),
  probit = by_term(low ~ poly(age, 2) + factor(race), birthwt, binomial("probit")),
  three_way = by_term(Days ~ Eth * Sex * Lrn + Age, quine, poisson()),
  within = by_term(Days ~ Eth / Sex + Age, quine, poisson()),
  offset = by_term(Claims ~ Group + Age + offset(log(Holders)), insurance, poisson()),
  linear = by_term(bwt ~ factor(race) * factor(smoke) + lwt, birthwt, gaussian()),
  quasi = by_term(Days ~ Eth * Age + Sex, quine, quasipoisson()),
  gamma = by_term(bwt ~ factor(race) * factor(smoke) + lwt, birthwt, Gamma("log"))
)
out$empty_cell <- tested(Anova(lm(Days ~ Age * Lrn, quine)), "F value")

logistic <- function(formula) glm(formula, binomial, birthwt, control = tight)
chain <- lapply(c(low ~ 1, low ~ race, low ~ factor(race), low ~ factor(race) * smoke), logistic)
out$chain <- tested(do.call(anova, c(chain, test = "Chisq")), "Deviance")
out$criteria <- list(aic = sapply(chain, AIC), bic = sapply(chain, BIC))
linear <- lapply(c(bwt ~ 1, bwt ~ lwt, bwt ~ poly(lwt, 3) + smoke), lm, data = birthwt)
out$linear_chain <- tested(do.call(anova, linear), "F")

# Wald tests
full <- logistic(low ~ factor(race) * factor(smoke) + lwt)
out$wald <- tested(Anova(full, test = "Wald"), "Chisq")
hc <- function(m) vcovHC(m, type = "HC1")
robust <- function(m, ...) {
  tested(car:::Anova.default(m, vcov. = hc(m), test.statistic = "Chisq", ...), "Chisq")
}
steps <- lapply(c(low ~ 1, low ~ factor(race), low ~ factor(race) + factor(smoke),
                  low ~ factor(race) + factor(smoke) + lwt), logistic)
out$robust <- list(
  tested(do.call(waldtest, c(steps, list(full), vcov = hc, test = "Chisq")), "Chisq"),
  robust(full),
  robust(summed(logistic(low ~ factor(race) * factor(smoke) + lwt)), type = 3)
)
m <- lm(bwt ~ factor(race) * factor(smoke) + lwt, birthwt)
out$robust_linear <- tested(Anova(m, vcov. = vcovHC(m, type = "HC3")), "F")
design <- svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = api)
m <- svyglm(api00 ~ ell + stype, design)
tests <- lapply(c("ell", "stype"), function(term) regTermTest(m, term))
out$survey <- list(statistic = sapply(tests, `[[`, "Ftest"), df = sapply(tests, `[[`, "df"),
                   p_value = sapply(tests, `[[`, "p"))

# Families with a shape or a second part. Only the terms of one glm.nb fit are tested at its theta.
gain <- function(small, large) as.numeric(2 * (logLik(large) - logLik(small)))
nb <- function(formula) glm.nb(formula, quine, control = glm.control(1e-12, 200))
both <- nb(Days ~ Eth + Age)
out$negative_binomial <- ratio(gain(nb(Days ~ Age), both), 1)
held <- nb(Days ~ Eth * Age + Sex)
summed <- glm.nb(Days ~ Eth * Age + Sex, quine, control = glm.control(1e-12, 200),
                 contrasts = list(Eth = contr.sum, Age = contr.sum, Sex = contr.sum))
out$held_shape <- list(
  ratio(suppressWarnings(anova(held))$Deviance[-1], c(1, 3, 1, 3)),
  tested(Anova(held), "LR Chisq"), tested(Anova(summed, type = 3), "LR Chisq")
)
zip <- function(formula) zeroinfl(formula, chemists, reltol = 1e-15)
smaller <- c(art ~ ment | ment, art ~ fem | ment, art ~ fem + ment | 1)
out$zero_part <- ratio(sapply(lapply(smaller, zip), gain, zip(art ~ fem + ment | ment)), c(1, 1, 1))
shape <- gain(glm(ftv ~ age, poisson, birthwt), glm.nb(ftv ~ age, birthwt, control = glm.control(1e-12, 200)))
out$boundary <- list(statistic = shape, df = 1, p_value = pchisq(shape, 1, lower.tail = FALSE) / 2)
classes <- function(fit) {
  whole <- fit(Sat ~ Infl + Type + Cont)
  less <- lapply(c(Sat ~ Type + Cont, Sat ~ Infl + Cont, Sat ~ Infl + Type), fit)
  ratio(sapply(less, gain, whole), whole$edf - sapply(less, `[[`, "edf"))
}
out$multinomial <- classes(function(f) multinom(f, housing, Freq, reltol = 1e-15, trace = FALSE))
out$ordinal <- classes(function(f) polr(f, housing, Freq, control = list(reltol = 1e-15)))

exact <- logistf.control(maxit = 500, lconv = 1e-12, gconv = 1e-10, xconv = 1e-10)
m <- logistf(low ~ lwt + factor(race) + factor(ptl), birthwt, control = exact, pl = FALSE)
tests <- lapply(list(2, 3:4, 5:7), function(columns) logistftest(m, columns, control = exact))
out$firth <- ratio(sapply(tests, function(t) 2 * abs(diff(t$loglik))), c(1, 2, 3))

contrasts <- function(m, weights, values, ...) {
  joint <- linearHypothesis(m, weights, values, ...)
  c(tested(joint, intersect(c("F", "Chisq"), names(joint))),
    list(estimate = drop(weights %*% coef(m)), std_error = sqrt(diag(attr(joint, "vcov")))))
}
weights <- rbind(c(0, 1, -1, 0), c(0, 0.5, 0.5, -2))
m <- logistic(low ~ factor(race) + smoke)
out$contrasts <- list(
  logistic = contrasts(m, weights, c(0, 1)),
  robust = contrasts(m, weights, c(0, 1), vcov. = hc(m)),
  linear = contrasts(lm(bwt ~ factor(race) + smoke, birthwt), weights, c(0, 1))
)

saturated <- function(m) ratio(c(deviance(m), sum(residuals(m, "pearson")^2)), rep(m$df.residual, 2))
binned <- function(m, groups) {
  test <- performance::performance_hosmer(m, groups)
  ratio(test$chisq, test$df)
}
m <- logistic(low ~ age + lwt + smoke)
middle <- subset(menarche, Age > 11.5 & Age < 15)
out$goodness <- list(
  poisson = saturated(glm(breaks ~ wool * tension, poisson, warpbreaks, control = tight)),
  grouped = saturated(glm(cbind(Menarche, Total - Menarche) ~ Age, binomial, middle, control = tight)),
  deciles = binned(m, 10), sixths = binned(m, 6), ties = binned(logistic(low ~ age), 10)
)

# anova.gam lists the parametric terms and then the smooths.
smooth <- function(fit) {
  found <- anova(fit)
  list(statistic = unname(c(found$pTerms.table[, 2], found$s.table[, 3])),
       df = unname(c(found$pTerms.table[, 1], found$s.table[, 2])),
       p_value = unname(c(found$pTerms.table[, 3], found$s.table[, 4])))
}
settled <- mgcv::gam.control(epsilon = 1e-12, newton = list(conv.tol = 1e-10))
out$smooth <- smooth(mgcv::gam(low ~ factor(race) + smoke + s(age, bs = "cr"), binomial, birthwt,
                               method = "REML", control = settled))

jsonlite::write_json(out, "tests/reference/testing.json", digits = 12, pretty = TRUE)
