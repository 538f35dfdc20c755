# R's model matrices for formulas on tests/data/grammar.csv, a simulated table.
# Run from the project's root: Rscript tests/reference/formulas.R
library(splines)
d <- read.csv("tests/data/grammar.csv", stringsAsFactors = TRUE)

# New rows reach beyond the fitted range of x on both sides, and lack some levels.
new <- d[c(1, 3, 4, 6), ]
new$x <- c(-1.5, 0.9, 2.2, 7)

formulas <- readLines(textConnection("y ~ x
y ~ 1
y ~ 0 + x
y ~ x - 1
y ~ -1 + a
y ~ 0 + x + 1
y ~ a + b + flag
y ~ 0 + x + a + b
y ~ 0 + flag + x:flag
y ~ 0 + a:b
y ~ 0 + x:a + b
y ~ 0 + x + x:a
y ~ 0 + x:a + z:b
y ~ 0 + a * b
y ~ a:b
y ~ a + a:b
y ~ b + a:b
y ~ a + b + b:a
y ~ b:a + a + b
y ~ a/x - x
y ~ factor(b, levels = rev(c('u', 'v')))
y ~ as.numeric(factor(k)) + substr(a, 1, 1)
y ~ ifelse(a == 'p', '1', '0')
y ~ x:z + a:x
y ~ x:a
y ~ a:x + x
y ~ a * x
y ~ x * a * b
y ~ a * b * flag
y ~ a:b:flag
y ~ a + b + a:b:flag
y ~ a:b + a:b:x
y ~ a:x:b + b:x
y ~ a/b
y ~ a/x - 1
y ~ (a + b)/x
y ~ a/b/flag
y ~ a/(x + z)
y ~ a + x %in% a
y ~ (x + z) %in% (a + b)
y ~ a * x %in% b
y ~ (a + b + x)^2
y ~ (x + z + k + flag)^3
y ~ (x + z + k)^9
y ~ (a + b:x + z)^2
y ~ (a + b) * (x + z)
y ~ (a + b):(x + z)
y ~ a * b - a
y ~ a * b - a:b
y ~ x + z - x + k + x
y ~ a * b - (a + b)
log(z) ~ (a + b + x)^3 - a:b:x
y ~ .
y ~ . - a - Sepal.Length
log(z) + k ~ . + a:b
cbind(k, 10 - k) ~ x
I(y > 0) ~ x
a ~ x
y ~ gap + a
y ~ I(k^2 + 1) + I(-z^2 / 2) + x
y ~ I(2^-x) + I(2^k^0.5) + I(-x^2) + I(x - z - k) + I(k / z / x) + I(x / z * k)
y ~ I(-k %% 4) + I(k %/% 2 * 3) + I(2 * k %% 4) + I(-z %/% 2)
y ~ I(gap > 2) + a
y ~ I(gap > 2 & z > 3)
y ~ I(gap > 2 | z > 3)
y ~ I(x > 2 & z < 3 | !flag & k == 2)
y ~ I(!x > 2) + I(k != 3) + I(z <= 2) + I(k >= 5)
y ~ (x > 2) + (z < 3):a
y ~ I(x > 2 & z < 3) + I(!flag) + ifelse(k > 3, z, 0)
y ~ ifelse(is.na(gap), 0, gap) + is.na(gap)
y ~ ifelse(x > 2, 'high', 'low')
y ~ ifelse(x > 2, log(x - 2), NA)
y ~ I(a %in% c('p', 'r')) * pmin(z, 3)
y ~ I(k %in% 2:4) + I(a == 'q') + I(b != 'u')
y ~ I(gap %in% c(1, 2) | flag)
y ~ pmax(x, z, 2) + pmin(gap, z, na.rm = TRUE)
y ~ log(Sepal.Length) + log(z, 2) + sqrt(k) + log(z, base = 3)
y ~ exp(x / 3) + log1p(z) + log10(z) + abs(x - 2) + sin(2 * pi * x) + atan(z)
y ~ round(z) + round(x, 1) + floor(z) + ceiling(x) + round(k / 20 + 0.1, 1) + sign(x - 2)
y ~ plogis(x) + qlogis(z / 10) + pnorm(x) + lgamma(z)
y ~ as.numeric(factor(a)) + as.integer(z) + as.numeric(flag) + I(flag * x)
y ~ factor(k)
y ~ as.factor(k) * x
y ~ factor(k, levels = c(3, 8:4, 0:2))
y ~ factor(a, levels = c('r', 'q'))
y ~ factor(a, labels = c('one', 'two', 'three'))
y ~ factor(k, levels = 1:6, labels = c('lo', 'lo', 'mid', 'mid', 'hi', 'hi'))
y ~ relevel(a, ref = 'q') * b
y ~ relevel(factor(k), '4')
y ~ relevel(a, 3)
y ~ interaction(a, b)
y ~ interaction(b, a, sep = '_'):x
y ~ toupper(a) + factor(flag)
y ~ C(a, sum)
y ~ C(a, helmert) * x
y ~ C(factor(k), poly)
y ~ C(a, contr.sum) * b * x
y ~ C(a, sum) * C(b, sum)
y ~ 0 + C(a, sum) + C(b, helmert)
y ~ b / C(a, sum)
y ~ C(a, treatment, base = 2)
y ~ I(ordered(k) > 3)
y ~ scale(gap) + x
y ~ scale(x, scale = FALSE) + scale(z, center = FALSE) + scale(k, center = 3, scale = 2)
y ~ scale(x) + gap
y ~ poly(x, 3)
y ~ poly(x, 1) + poly(z, degree = 5)
y ~ poly(x, 2) * a
y ~ a:poly(x, 2):b
y ~ poly(x, 2):poly(z, 2)
y ~ poly(x, 2, raw = TRUE) * b + offset(z) + offset(k)
y ~ poly(log(z), 2) + gap
y ~ ns(x)
y ~ ns(x, 2)
y ~ ns(x, df = 4) * b
y ~ ns(x, knots = c(2, 1))
y ~ ns(x, 3, Boundary.knots = c(1, 3))
y ~ 0 + ns(x, df = 4, intercept = TRUE)
y ~ ns(gap, 3)
y ~ ns(pmax(x, 1.5), 5)
y ~ ns(x, knots = quantile(x, c(0.2, 0.7)))
y ~ bs(x)
y ~ bs(x, df = 6)
y ~ bs(x, knots = c(1, 2), degree = 1)
y ~ bs(x, df = 5, degree = 2, Boundary.knots = c(0.5, 3))
y ~ 0 + bs(x, 5, int = TRUE)
y ~ cut(z, c(0, 2, 3.5, 6))
y ~ cut(k, c(0, 3, 8), include.lowest = TRUE)
y ~ cut(k, c(0, 3, 8), right = FALSE, include.lowest = TRUE)
y ~ cut(x, c(-Inf, 1, 2, Inf), labels = c('low', 'mid', 'high'))
y ~ cut(z, seq(0, 6, by = 2), labels = FALSE)
y ~ cbind(x, z) + offset(log(z))"))

# R learns these afresh from new data, where linkfit keeps what it learned, so only the fit's
# matrix is compared.
relearned <- c(
  "y ~ cut(z, 3)",
  "y ~ c(scale(gap)) + droplevels(a)",
  "y ~ cut(z, quantile(z, 0:4 / 4), include.lowest = TRUE)",
  "y ~ I(x - mean(x)) + I(z / sd(z)) + I(k > median(k)) + I((x - min(x)) / (max(x) - min(x)))",
  "y ~ I(gap - mean(gap, na.rm = TRUE)) + I(x / IQR(x)) + I(z / sum(z)) + I(k / var(k))"
)

# A few rows in full, and a weighted sum that any change in any row would move.
digest <- function(matrix) {
  list(head = unname(head(matrix, 3)), sums = unname(drop(sin(seq_len(nrow(matrix))) %*% matrix)))
}

describe <- function(text, predict) {
  frame <- suppressWarnings(model.frame(as.formula(text), d, drop.unused.levels = TRUE))
  terms <- terms(frame)
  matrix <- model.matrix(terms, frame)
  response <- model.response(frame)
  result <- list(
    formula = text, rows = nrow(matrix), names = I(colnames(matrix)),
    terms = I(attr(terms, "term.labels")), assign = I(attr(matrix, "assign")),
    matrix = digest(matrix),
    response = digest(as.matrix(if (is.factor(response)) as.numeric(response) - 1 else response + 0))
  )
  if (!is.null(model.offset(frame))) result$offset <- digest(as.matrix(model.offset(frame)))
  if (predict) {
    # Beside the old rows, so that functions such as relevel() see every level.
    right <- delete.response(terms)
    both <- suppressWarnings(model.frame(right, rbind(new, d), na.action = na.pass))
    result$new <- unname(model.matrix(right, both)[seq_len(nrow(new)), , drop = FALSE])
  }
  result
}

updates <- list(
  c("y ~ x + z", ". ~ . - x"), c("y ~ x + z", "~ 1"), c("y ~ x + z", "~ . + a"),
  c("y ~ x + z", "log(.) ~ ."), c("y ~ x + z", ". ~ . * a"), c("y ~ x + z", "k ~ .^2"),
  c("y ~ a * b", ". ~ . - a:b"), c("y ~ a * b", ". ~ . - b:a + x:."),
  c("y ~ x + offset(z)", ". ~ . + a"), c("y + k ~ x", ". / 2 ~ ."), c("y ~ x", ". ~ . - x"),
  c("~ x", "~ . + z")
)

jsonlite::write_json(
  list(
    cases = c(lapply(formulas, describe, TRUE), lapply(relearned, describe, FALSE)),
    updates = lapply(updates, function(u) c(u, deparse1(update(as.formula(u[1]), as.formula(u[2])))))
  ),
  "tests/reference/formulas.json", digits = I(13), auto_unbox = TRUE, na = "null"
)
