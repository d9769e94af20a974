mod records;
mod setup;
mod ties;
