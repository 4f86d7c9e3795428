//! Reads text for what it says: protected content, planted instructions and harmful output.
//!
//! An [`Inspector`] first goes by a text's words, which is quick. What only the model can settle
//! comes back as [`Question`]s. `docs/meaning.md` has the rules.

mod harmful;
mod injection;
mod inspector;
mod model;
mod protected;
mod session;
#[cfg(test)]
mod tests;
mod text;

pub use injection::Genre;
pub use inspector::{Hit, Inspector, Question, Role, Source};
pub use model::{Model, ModelError, ModelFiles};
pub use protected::Protected;
pub use session::Reader;
pub use text::Plain;
