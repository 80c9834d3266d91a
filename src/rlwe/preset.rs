//! The named parameter sets. They share one ring and one security level.

use crate::Error;
use crate::math::Gadget;
use std::fmt;
use std::str::FromStr;

/// A named set of parameters. Presets differ in speed and key size, never in security.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "server", serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Preset {
    /// The gadget of the GPIR paper: five digits of 22 bits throughout.
    Paper,
    /// Four digits of 21 bits to expand, and two of 20 bits to fold.
    Compact,
}

impl Preset {
    pub(crate) const ALL: [Self; 2] = [Self::Paper, Self::Compact];

    /// The preset's number on the wire.
    pub(crate) fn id(self) -> u8 {
        match self {
            Self::Paper => 1,
            Self::Compact => 2,
        }
    }

    /// The gadget of every key switch.
    pub(crate) fn expand_gadget(self) -> Gadget {
        match self {
            Self::Paper => Gadget { bits: 22, digits: 5 },
            Self::Compact => Gadget { bits: 21, digits: 4 },
        }
    }

    /// The gadget of the external product.
    pub(crate) fn fold_gadget(self) -> Gadget {
        match self {
            Self::Paper => Gadget { bits: 22, digits: 5 },
            Self::Compact => Gadget { bits: 20, digits: 2 },
        }
    }

    /// The bytes of one plane of a cell, checksum included.
    pub(crate) fn plane_bytes(self) -> usize {
        super::PLAINTEXT_BYTES
    }

    /// The most planes of a table. Two records of the largest size fit this many.
    pub(crate) fn max_planes(self) -> usize {
        142
    }

    /// Ciphertexts in one client's keys.
    pub(crate) fn key_rows(self) -> usize {
        super::KEY_COUNT * self.expand_gadget().digits
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Paper => "paper",
            Self::Compact => "compact",
        })
    }
}

impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|preset| preset.to_string() == name);
        known.ok_or_else(|| Error::Usage(format!("no preset is named {name:?}")))
    }
}
