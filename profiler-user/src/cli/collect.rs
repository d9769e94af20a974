//! Options for collecting.
