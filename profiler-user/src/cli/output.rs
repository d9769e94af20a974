//! Options for output.
