//! Compose files that need no engine: bad ones, and those whose images are not here.

use crate::Place;

#[test]
fn a_project_of_which_no_service_was_checked_does_not_pass() {
    let place = Place::empty();
    std::fs::write(
        place.path("app.yml"),
        "services:\n  app: {image: 'cldoctor-typo:1'}\n",
    )
    .unwrap();
    for flags in ["", "--board imx8mp --require gpu", "--strict --quiet"] {
        let ran = place
            .shell(&format!("cldoctor --compose app.yml {flags}"))
            .exits(2);
        assert!(
            ran.stderr.contains("its image is not here") && !ran.stdout.contains("No error"),
            "{}",
            ran.stdout
        );
    }
    assert!(
        place
            .shell("cldoctor --compose app.yml --format junit")
            .exits(2)
            .stdout
            .contains("errors=\"1\"")
    );
}

#[test]
fn a_bad_compose_file_is_refused_with_its_line() {
    let level = |n: usize| format!("x{n}: &x{n} [{}]\n", format!("*x{},", n - 1).repeat(9));
    let bomb = format!("x0: &x0 ha\n{}", (1..30).map(level).collect::<String>());
    let cases = [
        (bomb, "app.yml:7: with its aliases spelt out"),
        (format!("services: {}", "[".repeat(99)), "levels"),
        (
            "services:\n  app:\n\timage: x\n".to_owned(),
            "app.yml:3: it is not valid YAML",
        ),
        (
            "services:\n  app: {image: x}\n  app: {image: y}\n".to_owned(),
            "app.yml:3: the key app is there twice",
        ),
        (
            "services:\n  app:\n    image: ${NO_SUCH:?give it}\n".to_owned(),
            "app.yml:3: the variable NO_SUCH must be set",
        ),
        (
            "services:\n  a: {extends: b}\n  b: {extends: a}\n".to_owned(),
            "extend each other in a loop",
        ),
        ("include: [app.yml]\n".to_owned(), "includes itself"),
        ("kind: Pod\n".to_owned(), "no Compose file"),
    ];
    let place = Place::empty();
    for (content, cause) in cases {
        std::fs::write(place.path("app.yml"), content).unwrap();
        place.shell("cldoctor --compose app.yml").refuses(cause);
    }
}
