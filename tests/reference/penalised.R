# Writes penalised.json: elastic nets by glmnet, and cross-validation by cv.glmnet and by hand.
# Run from the project's root.
suppressMessages(library(glmnet))
library(splines)
glmnet.control(epsnr = 1e-14, mxitnr = 500)

# Derived columns; tests/penalised/nets.py makes the same ones.
load_table <- function(name) {
  d <- read.csv(sprintf("src/linkfit/datasets/tables/%s.csv", name), stringsAsFactors = TRUE)
  d$w <- 1 + (seq_len(nrow(d)) - 1) %% 3
  d$fold <- (seq_len(nrow(d)) - 1) %% 5
  d
}

inputs <- function(formula, d, weights) {
  frame <- model.frame(as.formula(formula), d)
  x <- model.matrix(as.formula(formula), frame)
  list(
    x = x[, colnames(x) != "(Intercept)"], y = model.response(frame),
    offset = model.offset(frame), intercept = colnames(x)[1] == "(Intercept)",
    weights = if (is.null(weights)) rep(1, nrow(x)) else d[rownames(frame), weights],
    thresh = 1e-24, maxit = 1e8
  )
}

# A family object, unlike a family's name, leaves a Gaussian response on its own scale.
r_family <- function(family, link) {
  do.call(if (family == "gamma") "Gamma" else sub("_", ".", family), as.list(c(link = link)))
}

net <- function(table, formula, family, alphas, l1_ratio, link = NULL, weights = NULL,
                standardize = TRUE) {
  given <- inputs(formula, load_table(table), weights)
  m <- do.call(glmnet, c(given, list(
    family = r_family(family, link), lambda = alphas, alpha = l1_ratio, standardize = standardize
  )))
  coefficients <- t(as.matrix(if (given$intercept) coef(m) else m$beta))
  list(
    table = table, formula = formula, family = family, link = link, weights = weights,
    l1_ratio = l1_ratio, standardize = standardize, alphas = alphas,
    coef = unname(coefficients), deviance = deviance(m)
  )
}

births <- "age + lwt + factor(race) + smoke + ptl + ht + ui + ftv"
low <- paste("low ~", births)
grams <- paste("bwt ~", births)
days <- "Days ~ Eth * Sex + Age + Lrn"
ozone <- "Ozone ~ Wind + Temp + Solar.R + factor(Month)"
nets <- list(
  net("birthwt", low, "binomial", c(0.05, 0.005), 1),
  net("birthwt", low, "binomial", c(1, 0.01), 0, weights = "w"),
  net("birthwt", low, "binomial", c(0.1, 0.01), 0.3, link = "probit"),
  net("birthwt", low, "binomial", c(0.05, 0.01), 1, link = "cloglog"),
  net("birthwt", low, "binomial", c(0.05, 0.005), 0.7, standardize = FALSE),
  net("birthwt", paste(low, "- 1"), "binomial", c(0.05, 0.01), 0.5),
  net("birthwt", grams, "gaussian", c(80, 5), 1, weights = "w"),
  net("birthwt", grams, "gaussian", c(10, 0.1), 0.5),
  net("quine", days, "poisson", c(1.5, 0.1), 1),
  net("quine", paste(days, "+ offset(log(w))"), "poisson", c(2, 0.3), 0.5, weights = "w"),
  net("airquality", ozone, "gamma", c(0.1, 0.01), 0.9, link = "log"),
  net("airquality", ozone, "gaussian", c(100, 10), 1, link = "log")
)

tuned <- function(table, formula, family, l1_ratio, weights = NULL) {
  d <- load_table(table)
  given <- c(inputs(formula, d, weights), list(family = family, alpha = l1_ratio))
  alphas <- do.call(glmnet, given)$lambda
  # Given the alphas, cv.glmnet fits each fold at them, and does not interpolate.
  some <- alphas[seq(1, length(alphas), by = 4)]
  cv <- do.call(cv.glmnet, c(given, list(lambda = some, foldid = d$fold + 1)))
  list(
    table = table, formula = formula, family = family, l1_ratio = l1_ratio, weights = weights,
    grid = alphas, alphas = some, deviance = cv$cvm, std_error = cv$cvsd,
    min = cv$lambda.min, one_se = cv$lambda.1se
  )
}
searches <- list(
  tuned("birthwt", low, "binomial", 1),
  tuned("birthwt", grams, "gaussian", 1, weights = "w"),
  tuned("quine", days, "poisson", 0.5)
)

# Ordinary fits, whose knots are placed again in each fold.
held_out <- function(table, formula, family, weights = NULL) {
  d <- load_table(table)
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  by_fold <- sapply(0:4, function(fold) {
    training <- d[d$fold != fold, ]
    m <- glm(as.formula(formula), family, training, weights = .w, epsilon = 1e-13)
    test <- d[d$fold == fold, ]
    y <- test[[all.vars(as.formula(formula))[1]]]
    mu <- predict(m, test, type = "response")
    tied <- signif(mu, 12) # rounding in ns() can part the predictions of identical rows
    auc <- if (family == "binomial") c(pROC::auc(y, tied, direction = "<", quiet = TRUE)) else NA
    c(sum(m$family$dev.resids(y, mu, test$.w)) / sum(test$.w), auc)
  })
  list(
    table = table, formula = formula, family = family, weights = weights,
    deviance = by_fold[1, ], auc = by_fold[2, ]
  )
}
validations <- list(
  held_out("birthwt", "low ~ ns(lwt, 3) + smoke + factor(race)", "binomial"),
  held_out("quine", days, "poisson", weights = "w")
)

jsonlite::write_json(list(nets = nets, searches = searches, validations = validations),
  "tests/reference/penalised.json",
  auto_unbox = TRUE, digits = 12, null = "null", na = "null"
)
