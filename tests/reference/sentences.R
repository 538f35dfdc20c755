# Writes sentences.json: effects within subgroups, a test of interaction, and standardised rates.
# Run from the project's root.
births <- transform(MASS::birthwt, race = factor(race))
tight <- glm.control(epsilon = 1e-12)
crossed <- glm(low ~ smoke * race + age, binomial, births, control = tight)
nested <- glm(low ~ race / smoke + age, binomial, births, control = tight)
within <- paste0("race", 1:3, ":smoke")
limits <- confint(profile(nested, which = within, del = 0.05, maxsteps = 200), within)
test <- drop1(crossed, test = "LRT")["smoke:race", ]

insurance <- MASS::Insurance
claims <- glm(Claims ~ District + Age + offset(log(Holders)), poisson, insurance, control = tight)
rate <- function(district) {
  rows <- transform(insurance, District = factor(district, levels(District)))
  sum(predict(claims, rows, type = "response")) / sum(insurance$Holders)
}

jsonlite::write_json(
  list(
    subgroups = unname(cbind(exp(coef(nested)[within]), exp(limits), coef(summary(nested))[within, 4])),
    interaction = c(test$LRT, test$Df, test$`Pr(>Chi)`),
    rates = sapply(1:4, rate)
  ),
  "tests/reference/sentences.json", digits = 8, pretty = TRUE
)
