# Writes predictive.json: R² measures, ROC curves and calibration. Run from the project's root.
suppressMessages({
  library(performance)
  library(pROC)
})
table_of <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
tight <- glm.control(epsilon = 1e-13, maxit = 100)
birthwt <- table_of("birthwt")
students <- table_of("students")
quine <- table_of("quine")
insurance <- table_of("Insurance")
housing <- table_of("housing")
housing <- housing[rep(seq_len(nrow(housing)), housing$Freq), ]
housing$Sat <- factor(housing$Sat, c("Low", "Medium", "High"))
menarche <- table_of("menarche")
girls <- with(menarche, data.frame(
  Age = rep(c(Age, Age), c(Menarche, Total - Menarche)),
  y = rep(1:0, c(sum(Menarche), sum(Total - Menarche)))
))

pseudo <- function(m) {
  list(
    nagelkerke = unname(r2_nagelkerke(m)), cox_snell = unname(r2_coxsnell(m)),
    mcfadden = unname(r2_mcfadden(m)$R2)
  )
}
of_mean <- function(m) c(pseudo(m), correlation = cor(m$y, fitted(m)), deviance = 1 - m$deviance / m$null.deviance)

binary <- function(y, p) {
  curve <- roc(y, p, levels = 0:1, direction = "<")
  bin <- cut(p, unique(c(-1, quantile(p, 1:10 / 10))))
  bin <- droplevels(bin)
  n <- as.vector(table(bin))
  events <- as.vector(tapply(y, bin, sum))
  wilson <- suppressWarnings(mapply(function(x, n) prop.test(x, n, correct = FALSE)$conf.int, events, n))
  line <- rbind(
    coef(summary(glm(y ~ offset(qlogis(p)), binomial, control = tight))),
    coef(summary(glm(y ~ qlogis(p), binomial, control = tight)))[2, ]
  )
  deviance <- -2 * sum(dbinom(y, 1, p, log = TRUE))
  null <- -2 * sum(dbinom(y, 1, mean(y), log = TRUE))
  list(
    r2 = list(
      tjur = mean(p[y == 1]) - mean(p[y == 0]), correlation = cor(y, p), mcfadden = 1 - deviance / null,
      nagelkerke = expm1((deviance - null) / length(y)) / expm1(-null / length(y))
    ),
    table = unclass(table(y, factor(p > 0.5, c(FALSE, TRUE)))),
    auc = as.numeric(auc(curve)), auc_ci = as.numeric(ci.auc(curve, conf.level = 0.9))[-2],
    # The ends of the thresholds are infinite, which JSON cannot hold.
    thresholds = head(curve$thresholds[-1], -1), sensitivity = curve$sensitivities,
    specificity = curve$specificities,
    n = n, events = events, predicted = as.vector(tapply(p, bin, mean)), wilson = t(wilson),
    line = unname(line[, 1:2]), brier = mean((y - p)^2)
  )
}
own_rows <- function(m) binary(m$y, fitted(m))

logistic <- glm(low ~ lwt + smoke + ht, binomial, birthwt, control = tight)
trained <- glm(passed_test ~ hours_studied + alcohol, binomial, students[1:500, ], control = tight)
held <- students[501:1000, ]
linear <- lm(bwt ~ lwt + smoke, birthwt, weights = age)
ordinal <- MASS::polr(Sat ~ Infl + Type, housing, control = list(reltol = 1e-14))
softmax <- nnet::multinom(Sat ~ Infl + Type, housing, trace = FALSE, reltol = 1e-14)
of_lm <- function(m) list(deviance = summary(m)$r.squared, adjusted = summary(m)$adj.r.squared)
gamma <- glm(bwt ~ lwt + smoke, Gamma("log"), birthwt, control = tight)

api <- table_of("apistrat")
design <- survey::svydesign(~1, strata = ~stype, weights = ~pw, data = api)
of_survey <- function(m) {
  list(cox_snell = survey::psrsq(m, "Cox-Snell"), nagelkerke = survey::psrsq(m, "Nagelkerke"))
}

jsonlite::write_json(
  list(
    r2 = list(
      logistic = c(of_mean(logistic), tjur = unname(r2_tjur(logistic))),
      poisson = of_mean(glm(Days ~ Eth + Age, poisson, quine, control = tight)),
      rate = of_mean(glm(Claims ~ Age + offset(log(Holders)), poisson, insurance, control = tight)),
      negative_binomial = of_mean(MASS::glm.nb(Days ~ Eth + Age, quine, control = tight)),
      gamma = list(nagelkerke = unname(r2_nagelkerke(gamma))),
      weighted = of_lm(linear), through_origin = of_lm(lm(bwt ~ 0 + lwt, birthwt)),
      ordinal = pseudo(ordinal), multinomial = pseudo(softmax),
      survey = of_survey(survey::svyglm(sch.wide == "Yes" ~ ell + meals, design, family = quasibinomial))
    ),
    binary = list(
      logistic = own_rows(logistic),
      tied = own_rows(glm(low ~ smoke + factor(race), binomial, birthwt, control = tight)),
      grouped = own_rows(glm(y ~ Age, binomial("probit"), girls, control = tight)),
      held_out = binary(held$passed_test, predict(trained, held, type = "response"))
    ),
    classes = list(
      ordinal = unclass(table(housing$Sat, predict(ordinal))),
      multinomial = unclass(table(housing$Sat, predict(softmax))),
      auc_high = as.numeric(ci.auc(roc(housing$Sat == "High", fitted(softmax)[, "High"], quiet = TRUE)))
    )
  ),
  "tests/reference/predictive.json",
  auto_unbox = TRUE, digits = 12
)
