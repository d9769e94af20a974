//! The programs, a file per family. User space finds them by their functions' names.

mod control;
mod interrupts;
mod life;
mod switch;
