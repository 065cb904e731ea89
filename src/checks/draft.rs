//! What a check hands in: a finding, and what it blocks. Its severity is settled later, from that.

use crate::finding::Finding;

/// A driver's position among those of the facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverId(pub usize);

/// What a fault blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    /// No program can use any device.
    Everything,
    /// The driver's own files are at fault.
    Files(DriverId),
    /// The loader never gets to the driver.
    Unreached(DriverId),
    /// The driver lacks what only the machine it runs on can give: a node, a module, a variable.
    Access(DriverId),
    /// Nothing; the finding's severity stands.
    Stated,
}

/// What the probe must have seen of a driver to overrule a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The probe does not meet the same conditions.
    None,
    Platform,
    ListedDevice,
    ListedGpu,
    SoundDevice,
    SoundGpu,
    Kernel,
    /// It has devices, and all are sound.
    AllSound,
}

/// A finding whose severity is not settled yet. Grading can only lower the one that it has.
pub struct Draft {
    pub finding: Finding,
    pub impact: Impact,
    /// The driver that it is about.
    pub driver: Option<DriverId>,
    pub proof: Proof,
    /// For a faulty `.icd` file: the unregistered driver that it was meant to name.
    pub meant: Option<DriverId>,
}

impl Impact {
    pub fn of(self, finding: Finding) -> Draft {
        let proof = match self {
            Self::Files(_) | Self::Unreached(_) => Proof::Platform,
            Self::Access(_) => Proof::SoundGpu,
            Self::Everything | Self::Stated => Proof::None,
        };
        Draft { finding, impact: self, driver: self.driver(), proof, meant: None }
    }

    pub fn driver(self) -> Option<DriverId> {
        match self {
            Self::Files(id) | Self::Unreached(id) | Self::Access(id) => Some(id),
            Self::Everything | Self::Stated => None,
        }
    }
}

impl From<Finding> for Draft {
    fn from(finding: Finding) -> Self {
        Impact::Stated.of(finding)
    }
}

impl Draft {
    pub fn overruled_by(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }

    /// Names the driver behind a fault that blocks more than itself.
    pub fn blaming(self, driver: DriverId) -> Self {
        Self { driver: Some(driver), ..self }
    }

    pub fn meant_for(self, driver: Option<DriverId>) -> Self {
        Self { meant: driver, ..self }
    }
}
