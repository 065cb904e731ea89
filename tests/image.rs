//! Images and root tarballs, from archives that the tests build.

#[path = "image/build.rs"]
mod build;
#[path = "image/damage.rs"]
mod damage;
#[path = "image/forms.rs"]
mod forms;
#[path = "image/kept.rs"]
mod kept;
#[path = "image/layers.rs"]
mod layers;
