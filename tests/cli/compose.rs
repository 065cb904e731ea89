//! `--compose` without Compose. The system tests have the real one.

use crate::Place;

#[test]
fn without_compose_the_message_says_what_to_install() {
    let place = Place::empty();
    std::fs::write(place.path("app.yml"), "services: {app: {image: x}}\n").unwrap();
    place
        .shell("own=$(command -v cldoctor); PATH=/none $own --compose app.yml")
        .refuses("needs Compose");
    place
        .shell("cldoctor --compose other.yml")
        .refuses("there is no such file");
    place
        .shell("cldoctor --compose .")
        .refuses("has no Compose file");
}
