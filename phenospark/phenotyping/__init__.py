"""From seeds to cohorts, in this order.

`seeds` resolves the user's concepts. `vectors`, `neighbours` and `relations` propose more, through `training`. One of
the `methods` makes a `graph` of them, whose weights `calibration` learns from a `sample`. `fitting` and `activation`
turn the graphs into a `model`. `scoring` applies that to the patients' `counts`, and `cohorts` follow from the scores.
`nightly` and `refitting` bring them up to date with new notes and with chart review.
"""
