# Writes pooling.json, and tests/data/completed.csv: five imputations by mice of simulated rows.
# Run from the project's root.
suppressMessages(library(mice))
set.seed(19)
n <- 90
d <- data.frame(x = round(rnorm(n), 2), z = round(rnorm(n), 2), g = factor(sample(letters[1:3], n, TRUE)))
d$y <- round(d$x + d$z / 2 + (d$g == "b") + rnorm(n), 2)
d$event <- rbinom(n, 1, plogis(d$x + (d$g == "c")))
d$count <- rpois(n, exp(0.5 + d$x / 2))
for (name in c("x", "g", "y")) d[sample(n, 15), name] <- NA
imputed <- mice(d, m = 5, printFlag = FALSE)
write.csv(complete(imputed, "long")[c(".imp", names(d))], "tests/data/completed.csv", row.names = FALSE)

pooled <- function(response, family) {
  fits <- function(right) as.mira(lapply(complete(imputed, "all"), function(table) {
    m <- glm(paste(response, "~", right), family, table, control = glm.control(1e-14, 100))
    update(m, start = coef(m))
  }))
  full <- fits("x + z + g")
  table <- pool(full)$pooled
  d1 <- function(right) as.numeric(D1(full, fits(right), dfcom = n - 5)$result)[1:4]
  list(
    formula = paste(response, "~ x + z + g"), family = family, estimate = table$estimate,
    std_error = sqrt(table$t), df = table$df, riv = table$riv, fmi = table$fmi,
    p_value = summary(pool(full))$p.value, without_g = d1("x + z"), only_z = d1("z")
  )
}
found <- list(
  fits = list(pooled("y", "gaussian"), pooled("event", "binomial"), pooled("count", "poisson")),
  r2 = pool.r.squared(with(imputed, lm(y ~ x + z + g)))[1]
)
jsonlite::write_json(found, "tests/reference/pooling.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
