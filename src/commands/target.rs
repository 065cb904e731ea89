//! Opens the system that the flags name.

use anyhow::Result;

use crate::cli::groups::{SettingArgs, TargetArgs, TimeoutArg};
use crate::examined::{Opening, Stay, Target, Wanted};

pub fn opening(args: &TargetArgs, timeout: &TimeoutArg, wanted: Wanted) -> Opening {
    Opening {
        wanted,
        timeout: timeout.each,
        partition: args.image.partition.clone(),
        platform: args.image.platform.clone(),
    }
}

/// `stay` says for how long this process becomes the user of `--user`.
pub fn adjust(target: &mut Target, setting: &SettingArgs, stay: Stay) -> Result<()> {
    if let Some(user) = &setting.user {
        target.change_user(user, stay)?;
    }
    target.set_environment(setting.env.iter().map(String::as_str));
    Ok(())
}

pub fn open(args: &TargetArgs, timeout: &TimeoutArg, wanted: Wanted, stay: Stay) -> Result<Target> {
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
    adjust(&mut target, &args.setting, stay)?;
    Ok(target)
}
