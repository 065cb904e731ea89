//! The command line that made a Podman container. Podman shows its cgroup rules nowhere else, and
//! its devices only once it has started the container.

/// The words before the image. Those after it are the program's.
pub struct Flags<'c>(&'c [String]);

fn names_image(spelt_out: &str, image_id: &str, word: &str) -> bool {
    spelt_out.contains(&format!("/{word}:")) || word.len() >= 12 && image_id.starts_with(word)
}

impl<'c> Flags<'c> {
    /// Nothing for a container that was made through the socket, as Compose does.
    pub fn of(command: &'c [String], image: &str, image_id: &str) -> Option<Self> {
        command
            .iter()
            .find(|word| ["run", "create"].contains(&word.as_str()))?;
        // People leave out the registry and the tag.
        let spelt_out = format!("/{image}:");

        Some(Self(
            &command[..command
                .iter()
                .rposition(|word| names_image(&spelt_out, image_id, word))
                .unwrap_or(command.len())],
        ))
    }

    pub fn values(&self, flag: &str) -> Vec<String> {
        self.0
            .iter()
            .enumerate()
            .filter_map(
                |(index, word): (usize, &String)| match word.strip_prefix(flag)? {
                    "" => self.0.get(index + 1).cloned(),
                    rest => rest.strip_prefix('=').map(str::to_owned),
                },
            )
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_after_the_image_is_the_programs() {
        let command =
            "podman run --name app --device=/dev/a --device /dev/b app detect --device gpu";
        let words: Vec<String> = command.split(' ').map(str::to_owned).collect();
        assert_eq!(
            Flags::of(&words, "localhost/app:latest", "")
                .unwrap()
                .values("--device"),
            ["/dev/a", "/dev/b"]
        );
    }
}
