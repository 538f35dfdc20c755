# Writes comparisons.json: subgroups, marginal means with letters, ratios of averages, lift, DeLong's
# test and small-sample criteria. Run from the project's root.
suppressPackageStartupMessages({
  library(emmeans)
  library(pROC)
  library(sandwich)
})
bundled <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
births <- transform(bundled("birthwt"), race = factor(race), older = age >= 25)
quine <- bundled("quine")
cars <- bundled("Insurance")
tight <- glm.control(epsilon = 1e-14, maxit = 200)
ends <- function(table, names) unname(as.matrix(as.data.frame(table)[names]))
wald <- c("asymp.LCL", "asymp.UCL")

subgroup <- function(by, robust = FALSE) {
  smaller <- glm(reformulate(c("smoke", "lwt", by), "low"), binomial, births, control = tight)
  larger <- update(smaller, reformulate(c(".", paste0("smoke:", by))))
  covariance <- if (robust) vcovHC(larger, "HC3") else vcov(larger)
  means <- emmeans(larger, "smoke", by = by, vcov. = covariance, type = "response")
  p <- if (robust) {
    lmtest::waldtest(smaller, larger, vcov = covariance, test = "Chisq")[2, 4]
  } else {
    anova(smaller, larger, test = "Chisq")[2, 5]
  }
  cbind(ends(confint(pairs(means, reverse = TRUE)), c("odds.ratio", wald)), p, deparse.level = 0)
}

absence <- MASS::glm.nb(Days ~ Eth * Age + Sex * Lrn, quine, control = glm.control(1e-12, 200))
by_age <- emmeans(absence, "Age", by = "Eth", type = "response")
risk <- glm(low ~ race * smoke + ui + ht + log(lwt) + poly(age, 2), binomial, births, control = tight)
rates <- glm(Claims ~ factor(District) + Group + Age + offset(log(Holders)), poisson, cars, control = tight)
gappy <- lm(Days ~ Age * Lrn, quine) # no slow learner is in F3
yarn <- lm(breaks ~ wool * tension, bundled("warpbreaks"))
cells <- multcomp::cld(emmeans(yarn, c("tension", "wool")), Letters = letters, adjust = "none")
ages <- multcomp::cld(by_age, Letters = letters)

# A ratio of average predictions, by the delta method with a numerical gradient.
risk_ratio <- function(before, after) {
  log_ratio <- function(beta) {
    changed <- risk
    changed$coefficients <- beta
    log(mean(predict(changed, after, "response")) / mean(predict(changed, before, "response")))
  }
  gradient <- numDeriv::grad(log_ratio, coef(risk))
  error <- sqrt(drop(gradient %*% vcov(risk) %*% gradient))
  found <- log_ratio(coef(risk))
  c(exp(found), error, exp(found + qnorm(c(0.025, 0.975)) * error))
}

simple <- glm(low ~ smoke + race, binomial, births, control = tight)
curves <- lapply(list(simple, risk), function(m) roc(births$low, round(fitted(m), 12), quiet = TRUE))
delong <- roc.test(curves[[2]], curves[[1]], method = "delong")

# Gini's index from every pair of rows, with no Lorenz curve.
rate <- fitted(rates) / cars$Holders
gini <- sum(outer(cars$Claims, cars$Holders) * sign(outer(rate, rate, "-"))) /
  (sum(cars$Claims) * sum(cars$Holders))

counts <- lapply(c(Days ~ Eth, Days ~ Eth + Age, Days ~ Eth * Age), glm, poisson, quine, control = tight)
c_hat <- sum(residuals(counts[[3]], "pearson")^2) / df.residual(counts[[3]])

jsonlite::write_json(
  list(
    subgroups = rbind(subgroup("race"), subgroup("older"), subgroup("ui")),
    robust_subgroups = subgroup("race", robust = TRUE),
    absence = ends(by_age, c("response", "SE", wald)),
    absence_ratios = ends(summary(pairs(by_age), infer = TRUE), c("ratio", wald, "p.value")),
    absence_letters = trimws(ages$.group[order(ages$Eth, ages$Age)]),
    risk = ends(emmeans(risk, "race", type = "response"), c("prob", "SE", wald)),
    rates = ends(emmeans(rates, "Age", offset = log(1000), type = "response"), c("rate", "SE", wald)),
    rate_levels = levels(emmeans(rates, "Age"))$Age,
    gappy = ends(emmeans(gappy, "Age"), c("emmean", "SE", "lower.CL", "upper.CL")),
    cell_letters = as.list(setNames(gsub(" ", "", cells$.group), paste(cells$wool, cells$tension))),
    risk_ratios = rbind(
      risk_ratio(transform(births, smoke = 0), transform(births, smoke = 1)),
      risk_ratio(births, transform(births, lwt = lwt + 1))
    ),
    delong = c(delong$statistic, delong$p.value, delong$conf.int),
    gini = gini,
    aicc = sapply(list(yarn, update(yarn, ~tension)), MuMIn::AICc),
    qaic = sapply(counts, MuMIn::QAIC, chat = c_hat),
    qaicc = sapply(counts, MuMIn::QAICc, chat = c_hat)
  ),
  "tests/reference/comparisons.json",
  digits = 12, auto_unbox = TRUE, na = "null"
)
