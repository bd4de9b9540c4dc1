# The suites of `mqtwin audit`, for Great Expectations. audit.sql builds the data frame of each.
# A data frame has a row for each group of events, so its size does not grow with the messages.

events:
  - type: expect_column_values_to_be_between
    kwargs: {column: missing, max_value: 0}
    description: no hole
  - type: expect_column_values_to_be_between
    kwargs: {column: repeated, max_value: 0}
    description: no repeat
  - type: expect_column_values_to_be_between
    kwargs: {column: orphaned, max_value: 0}
    description: every remove has its add
  - type: expect_column_values_to_be_between
    kwargs: {column: torn, max_value: 0}
    description: whole commits

depths:
  - type: expect_column_pair_values_to_be_equal
    kwargs: {column_A: pending, column_B: on_broker}
    description: pending agrees with the broker's depths

lag:
  - type: expect_column_values_to_be_between
    kwargs: {column: seconds, max_value: {$PARAMETER: objective}}
    description: lag within its objective
