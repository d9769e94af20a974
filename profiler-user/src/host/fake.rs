//! Made-up `/sys` and `/proc` trees, for tests.
