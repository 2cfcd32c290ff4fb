//! The shared library as a whole: its symbols, settings, tools and examples.

mod examples;
mod layers;
mod settings;
mod symbols;
mod tools;
