//! The live probe: drivers crash, hang and print, so they are loaded only in a child process.

pub mod caller;
mod deadline;
mod device;
mod frame;
mod kernel;
mod launch;
mod limits;
mod opencl;
mod output;
mod processes;
mod protocol;
mod supervisor;
mod survey;
pub mod tracer;
mod watch;

use std::io;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub use self::device::{DeviceInfo, DeviceLimits, DeviceType, Properties};
pub use self::launch::CALLER_ARGUMENT;
pub use self::limits::{Depth, Limit, Lowered};
pub use self::processes::{Interrupts, descendants_of, own_program};
use self::protocol::{Event, Kernels, Position, Request, Task};
pub use self::protocol::{KernelResult, Refusal};
use self::supervisor::Supervisor;
pub use self::supervisor::{Ending, Failure};
pub use self::watch::Watch;
use crate::linker::{Binding, LinkerFacts};
use crate::target::Environment;
use crate::text;

/// Each crash or hang past discovery costs one more child.
const MAX_RESTARTS: usize = 16;
const MAX_TRIALS: usize = 32;
const MAX_OUTPUT_CHARACTERS: usize = 8500;

#[derive(Clone)]
pub struct Plan {
    pub linker: LinkerFacts,
    pub loader: String,
    /// Libraries of the program's own, which it would have loaded by then.
    pub first: Vec<String>,
    pub binding: Binding,
    /// The names that the loader passes to `dlopen`.
    pub drivers: Vec<String>,
    /// The loader can be pointed at another vendor directory.
    pub obeys_vendors_variable: bool,
    pub run_kernels: bool,
    pub timeout: Duration,
    pub environment: Environment,
    pub raised: Vec<Limit>,
    /// Variables that move kernel caches, and directories in which a temporary one may go.
    pub cache_variables: Vec<String>,
    pub scratch_directories: Vec<String>,
}

impl Plan {
    fn kernels(&self) -> Kernels {
        if self.run_kernels {
            Kernels::All
        } else {
            Kernels::None
        }
    }
}

fn private_directory(parent: &str) -> io::Result<TempDir> {
    let made = tempfile::Builder::new()
        .prefix("cldoctor-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(text::to_os(parent));
    // tempfile's error has lost its number.
    made.map_err(|error| match error.kind() {
        io::ErrorKind::ReadOnlyFilesystem => nix::errno::Errno::EROFS.into(),
        io::ErrorKind::PermissionDenied => nix::errno::Errno::EACCES.into(),
        _ => io::Error::other(format!("{parent} cannot be used ({})", error.kind())),
    })
}

/// A private directory in the first of `places` that takes one. It is removed on drop.
pub fn scratch(places: &[String]) -> Option<TempDir> {
    places
        .iter()
        .find_map(|parent| private_directory(parent).ok())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    #[serde(flatten)]
    pub info: DeviceInfo,
    pub kernel: KernelResult,
    pub failure: Option<Failure>,
    pub output: String,
}

impl Device {
    pub fn is_cpu(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    /// As far as the probe went, nothing is wrong with it.
    pub fn is_sound(&self) -> bool {
        match self.kernel {
            KernelResult::Passed | KernelResult::NotRun => self.failure.is_none(),
            KernelResult::NoCompiler => self.failure.is_none() && !self.info.has_full_profile,
            KernelResult::CallFailed { .. } | KernelResult::WrongResult { .. } => false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Platform {
    pub name: String,
    pub vendor: String,
    pub version: String,
    /// The drivers that call it their own.
    pub drivers: Vec<String>,
    pub devices: Vec<Device>,
    /// The error from `clGetDeviceIDs`.
    pub status: i32,
    pub failure: Option<Failure>,
    pub output: String,
}

/// One driver, tried by itself after discovery failed or lost it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trial {
    pub driver: String,
    pub refusal: Option<Refusal>,
    pub failure: Option<Failure>,
    pub output: String,
    /// It is sound alone, yet discovery succeeds only without it.
    pub conflicts: bool,
    /// It has no dispatch table, which only loaders with version 2 of `cl_khr_icd` allow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_icd2: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Probe {
    pub ran_kernels: bool,
    /// Why the loader itself could not be used.
    pub refusal: Option<Refusal>,
    /// How discovery ended, if it did not return.
    pub failure: Option<Failure>,
    /// What `clGetPlatformIDs` returned.
    pub status: i32,
    pub output: String,
    pub platforms: Vec<Platform>,
    pub trials: Vec<Trial>,
}

fn append(output: &mut String, more: &str) {
    if !output.contains(more) {
        *output = text::shorten(&format!("{output}{more}"), MAX_OUTPUT_CHARACTERS);
    }
}

impl Probe {
    fn devices(&self) -> impl Iterator<Item = &Device> {
        self.platforms.iter().flat_map(|platform| &platform.devices)
    }

    fn is_sound_with_gpu(&self) -> bool {
        let has_passed = |device: &Device| {
            device.info.device_type == DeviceType::Gpu && device.kernel == KernelResult::Passed
        };
        self.devices().any(has_passed)
            && self.has_no_failure()
            && self.platforms.iter().all(|own| !own.devices.is_empty())
            && self.trials.is_empty()
    }

    /// What was listed, by platform.
    fn listing(&self) -> Vec<(&str, i32, Vec<&str>)> {
        let mut listing = Vec::new();
        for platform in &self.platforms {
            let names = platform.devices.iter().map(|device| &*device.info.name);
            listing.push((&*platform.name, platform.status, names.collect()));
        }
        listing
    }

    fn has_no_failure(&self) -> bool {
        self.devices().all(Device::is_sound) && self.failures().next().is_none()
    }

    fn take_cpus_of(&mut self, later: Self) {
        for (platform, later) in self.platforms.iter_mut().zip(later.platforms) {
            for (device, later) in platform.devices.iter_mut().zip(later.devices) {
                if device.is_cpu() && device.info.name == later.info.name {
                    *device = later;
                }
            }
        }
    }

    /// Each way in which a child ended before it was done.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        let of_devices = self.devices().map(|device| &device.failure);
        let of_platforms = self.platforms.iter().map(|platform| &platform.failure);
        let of_trials = self.trials.iter().map(|trial| &trial.failure);
        [&self.failure]
            .into_iter()
            .chain(of_trials)
            .chain(of_platforms)
            .chain(of_devices)
            .flatten()
    }

    /// Where output and a failure belong: the device or platform in hand, else discovery.
    fn current(&mut self, is_past_discovery: bool) -> (&mut String, &mut Option<Failure>) {
        match self.platforms.last_mut() {
            Some(platform) if is_past_discovery => match platform.devices.last_mut() {
                Some(device) => (&mut device.output, &mut device.failure),
                None => (&mut platform.output, &mut platform.failure),
            },
            _ => (&mut self.output, &mut self.failure),
        }
    }

    fn record(&mut self, event: Event) {
        let known = self.platforms.len();
        match (event, self.platforms.last_mut()) {
            (Event::Refused(refusal), _) => self.refusal = Some(refusal),
            (Event::Discovered { status }, _) => self.status = status,
            (Event::Platform { index, drivers }, _) if index == known => {
                self.platforms.push(Platform {
                    drivers,
                    ..Platform::default()
                })
            }
            (
                Event::PlatformInfo {
                    name,
                    vendor,
                    version,
                },
                Some(platform),
            ) => {
                platform.name = name;
                platform.vendor = vendor;
                platform.version = version;
            }
            (Event::DevicesFailed { status }, Some(platform)) => platform.status = status,
            (Event::Device, Some(platform)) => platform.devices.push(Device::default()),
            (Event::DeviceInfo(info), Some(Platform { devices, .. })) => {
                if let Some(device) = devices.last_mut() {
                    device.info = *info;
                }
            }
            (Event::Kernel(result), Some(Platform { devices, .. })) => {
                if let Some(device) = devices.last_mut() {
                    device.kernel = result;
                }
            }
            _ => {}
        }
    }

    /// The place after the one at which the child ended.
    fn next_position(&self) -> Position {
        match self
            .platforms
            .last()
            .map_or(0, |platform| platform.devices.len())
        {
            0 => Position {
                platform: self.platforms.len(),
                device: 0,
            },
            device => Position {
                platform: self.platforms.len() - 1,
                device,
            },
        }
    }
}

struct Prober<'p> {
    plan: &'p Plan,
    scratch: Option<&'p Path>,
    supervisor: &'p Supervisor,
}

/// Fails only if no child could be run.
pub fn run(plan: &Plan) -> io::Result<Probe> {
    with_prober(plan, |prober| {
        let probe = prober.survey(plan.kernels())?;
        prober.with_trials(probe)
    })
}

/// Like [`run`], with the CPUs in a second child. If one child may have disturbed the other, the
/// devices are tested again, in turn.
pub fn run_side_by_side(plan: &Plan) -> io::Result<Probe> {
    with_prober(plan, |prober| {
        let probe = match prober.survey_in_halves() {
            Some(probe) => probe,
            None => prober.survey(Kernels::All)?,
        };
        prober.with_trials(probe)
    })
}

/// For a health check. A CPU's compiler takes much longer than a GPU's, so it runs only if no GPU
/// has passed or something else is wrong.
pub fn run_gpus_first(plan: &Plan) -> io::Result<Probe> {
    with_prober(plan, |prober| {
        let mut probe = prober.with_trials(prober.survey(Kernels::NotOnCpus)?)?;
        if probe.devices().any(Device::is_cpu) && !probe.is_sound_with_gpu() {
            probe.take_cpus_of(prober.survey(Kernels::OnCpus)?);
        }
        Ok(probe)
    })
}

/// One run with every call watched. It ends at the first crash or hang.
pub fn watch(plan: &Plan) -> io::Result<Watch> {
    with_prober(plan, |prober| prober.watch())
}

fn with_prober<T>(plan: &Plan, work: impl FnOnce(&Prober) -> io::Result<T>) -> io::Result<T> {
    let environment = plan.environment.clone();
    let raised = plan.raised.clone();
    // Declared first, so that it is dropped after the temporary directory is gone.
    let mut supervisor = Supervisor {
        linker: plan.linker.clone(),
        directories: plan.scratch_directories.clone(),
        environment,
        raised,
        timeout: plan.timeout,
        interrupts: Interrupts::hold(),
    };
    let scratch = scratch(&plan.scratch_directories);
    if let Some(directory) = &scratch {
        let moved = plan
            .cache_variables
            .iter()
            .map(|name| (name.clone(), text::from_os(directory.path())));
        supervisor.environment.extend(moved);
    }
    let result = work(&Prober {
        plan,
        scratch: scratch.as_ref().map(TempDir::path),
        supervisor: &supervisor,
    });
    processes::kill_orphans();
    result
}

fn has_platform_of(probe: &Probe, driver: &str) -> bool {
    probe
        .platforms
        .iter()
        .any(|platform| platform.drivers.iter().any(|known| known == driver))
}

impl Prober<'_> {
    fn request(&self, task: Task) -> Request {
        let Plan {
            loader,
            first,
            binding,
            ..
        } = self.plan;
        Request {
            loader: loader.clone(),
            first: first.clone(),
            binding: *binding,
            task,
        }
    }

    /// After a crash or hang past discovery, a new child goes on with the next device.
    fn survey(&self, kernels: Kernels) -> io::Result<Probe> {
        let mut probe = Probe {
            ran_kernels: self.plan.run_kernels,
            ..Probe::default()
        };
        for _ in 0..MAX_RESTARTS {
            let task = Task::Survey {
                drivers: self.plan.drivers.clone(),
                kernels,
                resume: probe.next_position(),
            };
            let transcript = self.supervisor.run(&self.request(task), &[])?;
            let mut is_past_discovery = false;
            for (event, output) in transcript.events {
                append(probe.current(is_past_discovery).0, &output);
                is_past_discovery |= matches!(event, Event::Platform { .. });
                probe.record(event);
            }
            let (output, failure) = probe.current(is_past_discovery);
            append(output, &transcript.last_output);
            let goes_on = transcript
                .failure
                .as_ref()
                .is_some_and(|failure| is_past_discovery && !failure.unkillable);
            *failure = failure.take().or(transcript.failure);
            if !goes_on {
                break;
            }
        }
        Ok(probe)
    }

    /// Nothing if the two children may have disturbed each other.
    fn survey_in_halves(&self) -> Option<Probe> {
        let (mut probe, of_cpus) = std::thread::scope(|scope| {
            let second = || self.survey(Kernels::OnCpus);
            let second = std::thread::Builder::new()
                .spawn_scoped(scope, second)
                .ok()?;
            let first = self.survey(Kernels::NotOnCpus);
            Some((first.ok()?, second.join().ok()?.ok()?))
        })?;
        let agree = probe.listing() == of_cpus.listing();
        let have_passed = agree && probe.has_no_failure() && of_cpus.has_no_failure();
        // A driver that is stuck in the kernel would only meet its own lock next time.
        let is_stuck = probe.failures().any(|failure| failure.unkillable);
        if !have_passed && !is_stuck {
            return None;
        }
        probe.take_cpus_of(of_cpus);
        Some(probe)
    }

    fn with_trials(&self, probe: Probe) -> io::Result<Probe> {
        let trials = self.isolate(&probe)?;
        Ok(Probe { trials, ..probe })
    }

    fn isolate(&self, probe: &Probe) -> io::Result<Vec<Trial>> {
        let mut trials = Vec::new();
        for driver in self
            .plan
            .drivers
            .iter()
            .filter(|driver| probe.refusal.is_none() && !has_platform_of(probe, driver))
            .take(MAX_TRIALS)
        {
            let transcript = self.supervisor.run(
                &self.request(Task::Alone {
                    driver: driver.clone(),
                }),
                &[],
            )?;
            let mut trial = Trial {
                driver: driver.clone(),
                failure: transcript.failure,
                ..Trial::default()
            };
            for (event, output) in transcript.events {
                append(&mut trial.output, &output);
                trial.needs_icd2 |= matches!(event, Event::NeedsIcd2);
                if let Event::Refused(refusal) = event {
                    trial.refusal = Some(refusal);
                }
            }
            append(&mut trial.output, &transcript.last_output);
            trials.push(trial);
        }
        if probe.failure.is_some()
            && trials.len() > 1
            && trials.iter().all(|trial| trial.failure.is_none())
        {
            self.find_conflicts(&mut trials)?;
        }
        Ok(trials)
    }

    fn survives_without(&self, scratch: &Path, left_out: Option<&String>) -> io::Result<bool> {
        let directory = tempfile::tempdir_in(scratch)?;
        for (index, driver) in self
            .plan
            .drivers
            .iter()
            .enumerate()
            .filter(|(_, driver)| Some(*driver) != left_out)
        {
            std::fs::write(
                directory.path().join(format!("{index}.icd")),
                text::to_bytes(driver),
            )?;
        }
        let task = Task::Survey {
            drivers: Vec::new(),
            kernels: Kernels::None,
            resume: Position::default(),
        };
        let vendors = format!("{}/", text::from_os(directory.path()));
        let variables = [
            ("OCL_ICD_VENDORS", vendors.as_str()),
            ("OCL_ICD_FILENAMES", "/dev/null"),
        ];
        Ok(self
            .supervisor
            .run(&self.request(task), &variables)?
            .failure
            .is_none())
    }

    /// Runs the real loader without each driver in turn.
    fn find_conflicts(&self, trials: &mut [Trial]) -> io::Result<()> {
        let Some(scratch) = self.scratch else {
            return Ok(());
        };
        if !self.plan.obeys_vendors_variable {
            return Ok(());
        }

        // If all of them together are sound too, the cause is a file of the directory or the order.
        if !self.survives_without(scratch, None)? {
            for trial in trials {
                trial.conflicts = self.survives_without(scratch, Some(&trial.driver))?;
            }
        }
        Ok(())
    }
}
