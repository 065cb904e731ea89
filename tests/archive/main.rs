//! The package names that the rules advise on Debian, against lists that `tests/archive/run` takes
//! from the archive.

use cldoctor::advice::Advisor;
use cldoctor::rules::Rules;

#[test]
fn debian_has_each_package_that_is_advised_for_it() {
    let (rules, indexes) = (
        Rules::built_in().unwrap(),
        std::env::var("CLDOCTOR_INDEXES").expect("run tests/archive/run"),
    );
    let debian = rules.distribution("debian").unwrap();
    let mut lacking = Vec::new();
    for release in ["bullseye", "bookworm", "trixie"] {
        let mut names = Vec::from_iter(
            debian
                .loader
                .iter()
                .chain(&debian.compiler)
                .chain(&debian.development),
        );
        names.extend(debian.libraries.values());
        for stack in &rules.stacks {
            names.extend(
                stack
                    .parts
                    .iter()
                    .filter_map(|part| part.packages.get("debian")),
            );
            for gpus in rules.gpus.iter().map(|gpu| vec![gpu]) {
                let mut advisor = Advisor::new(&rules);
                (advisor.distribution, advisor.releases, advisor.gpus) =
                    (Some(debian), vec![release], gpus);
                let Some(rule) = advisor.package_rule(stack) else {
                    continue;
                };
                // A vendor's own packages come from its feed, which is no part of the archive.
                if rule.feed.is_none() {
                    names.extend(
                        rule.install
                            .iter()
                            .chain(&rule.development)
                            .chain(rule.provides.values()),
                    );
                }
            }
        }
        let (names, index) = (
            cldoctor::text::unique(names),
            std::fs::read_to_string(format!("{indexes}/{release}")).unwrap(),
        );
        println!("{release}: {} names", names.len());
        lacking.extend(
            names
                .iter()
                .filter(|name| !index.lines().any(|known| ***name == *known))
                .map(|name| format!("{release}: {name}")),
        );
    }
    assert_eq!(lacking, [""; 0]);
}
