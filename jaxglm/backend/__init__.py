"""Tools that know no regression: arrays, control flow, compiled programs and linear algebra."""
