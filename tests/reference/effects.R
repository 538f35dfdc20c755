# Writes effects.json: what marginaleffects, emmeans, predict.lm and MASS give for effects on the
# response scale. Run from the project's root.
suppressPackageStartupMessages({
  library(marginaleffects)
  library(emmeans)
  library(splines)
  library(survey)
})
options(marginaleffects_safe = FALSE)

bundled <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
birthwt <- bundled("birthwt")
air <- bundled("airquality")
api <- bundled("apistrat")
birthwt$visits <- factor(pmin(birthwt$ftv, 2))
chemists <- pscl::bioChemists
tight <- glm.control(epsilon = 1e-13, maxit = 100)

numbers <- function(table, keys = character()) {
  table <- as.data.frame(table)
  if (!"group" %in% names(table)) table$group <- ""
  c(
    lapply(table[c("group", keys)], as.character),
    list(estimate = table$estimate, std_error = table$std.error)
  )
}
# marginaleffects' default differences in the coefficients give only three or four digits.
slopes_of <- function(model, ..., keys = character(), type = "response") {
  found <- avg_slopes(model, ..., type = type, numderiv = list("fdcenter", eps = 1e-6))
  numbers(found, c("term", "contrast", keys))
}

crossed <- glm(
  low ~ age * smoke + poly(lwt, 2) + factor(race) * ui, binomial, birthwt, control = tight
)
curved <- glm(
  Ozone ~ ns(Temp, knots = c(74, 82), Boundary.knots = c(56, 97)) + log(Wind) * Solar.R,
  Gamma("log"), na.omit(air), control = tight
)
rates <- glm(
  Claims ~ District + Group + Age + offset(log(Holders)), poisson, MASS::Insurance, control = tight
)
menarche <- glm(
  cbind(Menarche, Total - Menarche) ~ Age, binomial("probit"), MASS::menarche, control = tight
)
inflated <- pscl::zeroinfl(art ~ fem + ment + kid5 | ment + mar, chemists, reltol = 1e-15)
# Not the negative binomial: its mean depends on theta, whose error marginaleffects leaves out.
hurdle <- pscl::hurdle(art ~ fem + ment | ment + mar, chemists, reltol = 1e-15)
softmax <- nnet::multinom(
  Sat ~ Infl + Cont, MASS::housing, weights = Freq, Hess = TRUE, trace = FALSE, reltol = 1e-15
)
ordinal <- MASS::polr(
  visits ~ age + smoke, birthwt, Hess = TRUE, control = list(reltol = 1e-15, ndeps = rep(1e-5, 4))
)
design <- svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = api)
surveyed <- svyglm(I(sch.wide == "Yes") ~ ell + stype, design, family = quasibinomial, control = tight)
typical <- data.frame(age = mean(birthwt$age), lwt = mean(birthwt$lwt), smoke = 0, race = 1, ui = 0)

slopes <- list(
  crossed = slopes_of(crossed),
  by_race = slopes_of(crossed, variables = c("age", "smoke"), by = "race", keys = "race"),
  at_mean = slopes_of(crossed, newdata = typical),
  robust = slopes_of(crossed, vcov = "HC3"),
  curved = slopes_of(curved),
  rates = slopes_of(rates, variables = c("District", "Group", "Age")),
  trials = slopes_of(menarche, wts = "Total"),
  inflated = slopes_of(inflated),
  hurdle = slopes_of(hurdle),
  softmax = slopes_of(softmax, wts = "Freq", type = "probs"),
  ordinal = slopes_of(ordinal, type = "probs"),
  survey = slopes_of(surveyed, newdata = api, wts = "pw")
)

averages <- numbers(
  avg_predictions(crossed, variables = list(race = 1:3, age = c(20, 30)), type = "response"),
  c("race", "age")
)

linear <- lm(breaks ~ wool + tension, warpbreaks)
absence <- glm(Days ~ Age + Sex, poisson, MASS::quine, control = tight)
all_pairs <- function(model, variable) {
  methods <- c("tukey", "bonferroni", "sidak", "holm", "fdr", "none")
  sapply(methods, simplify = FALSE, function(adjust) {
    found <- pairs(emmeans(model, variable), reverse = TRUE)
    found <- summary(found, infer = TRUE, adjust = adjust)
    list(
      contrast = as.character(found$contrast), estimate = found$estimate, std_error = found$SE,
      p_value = found$p.value, conf_low = found[[5]], conf_high = found[[6]]
    )
  })
}

weighted <- lm(bwt ~ age + lwt, birthwt, weights = ftv + 1)
new <- data.frame(age = c(18, 40), lwt = c(100, 220), ftv = c(0, 3))
doses <- MASS::dose.p(menarche, p = c(0.5, 0.9))
logged <- update(menarche, . ~ log(Age))
simple <- glm(low ~ age + lwt + factor(race), binomial, birthwt, control = tight)
scaled <- update(simple, . ~ scale(age) + scale(lwt) + factor(race))

jsonlite::write_json(
  list(
    slopes = slopes,
    averages = averages,
    pairs = list(linear = all_pairs(linear, "tension"), poisson = all_pairs(absence, "Age")),
    prediction = predict(weighted, new, interval = "prediction", level = 0.9, weights = ~ ftv + 1),
    doses = cbind(doses, attr(doses, "SE")),
    log_dose = with(list(d = MASS::dose.p(logged)), exp(c(d)) * c(1, attr(d, "SE"))),
    standardized = coef(summary(scaled))[-1, 1:2],
    betas = coef(lm(scale(bwt) ~ scale(age) + scale(lwt), birthwt))[-1],
    ten_pounds = exp(10 * c(coef(simple)["lwt"], suppressMessages(confint(simple, "lwt"))))
  ),
  "tests/reference/effects.json",
  digits = 12
)
