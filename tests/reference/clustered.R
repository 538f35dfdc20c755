# Writes clustered.json: CR2 errors, Satterthwaite's t tests and Hotelling's F by clubSandwich.
# Run from the project's root.
#
# With weights, clubSandwich takes another root of 1 less the leverage, which depends on how the
# rows are scaled. So a weighted fit is given to it as least squares on the standardised rows.
suppressMessages(library(clubSandwich))

tested <- function(table, formula, family, size, term, weights = NULL) {
  d <- read.csv(sprintf("src/linkfit/datasets/tables/%s.csv", table), stringsAsFactors = TRUE)
  row <- seq_len(nrow(d)) - 1
  d$g <- floor(sqrt(row * size)) # clusters of rising size
  d$.w <- if (is.null(weights)) 1 else 1 + row %% 3
  m <- glm(as.formula(formula), family, d, weights = .w, control = glm.control(1e-15, 200))
  m <- update(m, start = coef(m)) # so that the working weights are those at the estimates
  x <- model.matrix(m)
  z <- sqrt(m$weights) * (drop(x %*% coef(m)) + m$residuals)
  x <- sqrt(m$weights) * x
  linear <- lm(z ~ 0 + x)
  v <- vcovCR(linear, d$g, "CR2")
  singly <- coef_test(linear, v)
  places <- which(attr(model.matrix(m), "assign") == match(term, labels(terms(m))))
  joint <- Wald_test(linear, constrain_zero(places), v, test = "HTZ")
  gap <- matrix(0, 1, ncol(x))
  gap[places[1:2]] <- c(1, -1)
  difference <- Wald_test(linear, gap, v, test = "HTZ")
  list(
    table = table, formula = formula, family = family, size = size, term = term,
    weighted = !is.null(weights), se = singly$SE, df = singly$df_Satt, p_value = singly$p_Satt,
    conf_low = conf_int(linear, v)$CI_L, gap = drop(gap),
    joint = c(joint$Fstat, joint$df_denom, joint$p_val),
    difference = c(difference$df_denom, difference$p_val)
  )
}

cases <- list(
  tested("birthwt", "bwt ~ age + smoke + ht + factor(race)", "gaussian", 1, "factor(race)"),
  tested("birthwt", "bwt ~ lwt + factor(race)", "gaussian", 0.4, "factor(race)", "w"),
  tested("birthwt", "low ~ age + smoke + factor(race)", "binomial", 2, "factor(race)"),
  tested("quine", "Days ~ Eth + Sex + Age", "quasipoisson", 4, "Age"),
  tested("bioChemists", "art ~ factor(pmin(ment, 15)) + fem + factor(kid5)", "poisson", 2, "factor(kid5)")
)
jsonlite::write_json(cases, "tests/reference/clustered.json", auto_unbox = TRUE, digits = I(12))
