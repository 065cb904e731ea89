//! Opens the system that the flags name.

use anyhow::Result;

use crate::cli::groups::{SettingArgs, TargetArgs, TimeoutArg};
use crate::target::{Opening, Target, UserSwitch, Wanted};

pub fn opening(args: &TargetArgs, timeout: &TimeoutArg, wanted: Wanted) -> Opening {
    Opening {
        wanted,
        timeout: timeout.each,
        partition: args.image.partition.clone(),
        platform: args.image.platform.clone(),
    }
}

/// `switch` says for how long this process becomes the user of `--user`.
pub fn adjust(target: &mut Target, setting: &SettingArgs, switch: UserSwitch) -> Result<()> {
    if let Some(user) = &setting.user {
        target.change_user(user, switch)?;
    }
    target.set_environment(setting.env.iter().map(String::as_str));
    Ok(())
}

pub fn target(
    args: &TargetArgs,
    timeout: &TimeoutArg,
    wanted: Wanted,
    switch: UserSwitch,
) -> Result<Target> {
    let opening = &opening(args, timeout, wanted);
    let mut target = if let Some(directory) = &args.place.root {
        Target::root(directory)?
    } else if let Some(source) = &args.image.image {
        Target::image(source, opening)?
    } else if let Some(pid) = args.place.pid {
        Target::process(pid, opening)?
    } else if let Some(name) = &args.place.container {
        Target::container(name, opening)?
    } else {
        Target::host()
    };
    adjust(&mut target, &args.setting, switch)?;
    Ok(target)
}
