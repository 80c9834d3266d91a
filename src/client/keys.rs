//! A secret with its evaluation keys, and the key file that stores them. `docs/client.md` specifies
//! the file.

use crate::math::{N, Poly};
use crate::protocol::wire::{self, MessageType, Reader};
use crate::rlwe::mask::Seed;
use crate::rlwe::sample::Sampler;
use crate::rlwe::{Preset, SecretKey};
use crate::{Error, Result};
use std::sync::Arc;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

const MAGIC: &[u8; 8] = b"GPIRKEYS";
const VERSION: u16 = 1;

/// A secret and its evaluation keys, which a client keeps from one layout to the next. The
/// evaluation keys are stored whole, because making them again under the same masks would reveal
/// the secret. Clones share both, and the secret is wiped with the last.
#[derive(Clone)]
pub struct KeyPair {
    pub preset: Preset,
    /// `None` once a reply has failed its checksum.
    pub secret: Option<Arc<SecretKey>>,
    /// The evaluation keys, as a message.
    pub public: Arc<[u8]>,
    /// The key id: the hash of `public`.
    pub id: wire::Id,
}

impl KeyPair {
    pub fn generate(preset: Preset, seed: Seed, sampler: &mut Sampler) -> Self {
        let secret = SecretKey::generate(sampler);
        let rows = secret.key_ciphertexts(preset, &seed, sampler);
        let body = wire::pack_residues(rows.iter().flat_map(Poly::residues).copied());
        Self::new(preset, secret, wire::Keys { seed, body: &body }.write(preset))
    }

    fn new(preset: Preset, secret: SecretKey, public: Vec<u8>) -> Self {
        Self { preset, secret: Some(secret.into()), id: wire::id(&public), public: public.into() }
    }

    pub fn secret(&self) -> Result<&SecretKey> {
        self.secret.as_deref().ok_or(Error::SecretDiscarded)
    }

    /// The bytes of a key file, which is valid only for the origin `server`.
    pub fn save(&self, server: &str) -> Result<Zeroizing<Vec<u8>>> {
        let (secret, server) = (self.secret()?.to_bytes(), wire::id(server.as_bytes()));
        // The checksum has its place from the start: growing would leave a copy of the secret.
        let fields = [MAGIC, &VERSION.to_le_bytes()[..], &server, &secret, &self.public, &[0; 32]];
        let mut saved = Zeroizing::new(fields.concat());
        let (content, sum) = saved.split_last_chunk_mut().expect("the last field has this size");
        *sum = checksum(content);
        Ok(saved)
    }

    /// Reads a key file. Refuses one that is damaged, or was saved for another server.
    pub fn restore(saved: &[u8], server: &str) -> Result<Self> {
        let refuse =
            |problem: &str| Error::Malformed { message: "key file", problem: problem.into() };
        let damaged = || refuse("it is damaged or cut short");
        let rest = saved.strip_prefix(MAGIC).ok_or_else(|| refuse("it is not a gpir key file"))?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u16::from_le_bytes(*version);
        if version != VERSION {
            return Err(refuse(&format!(
                "it has version {version}, and this build reads {VERSION}"
            )));
        }
        let (rest, sum) = rest.split_last_chunk::<32>().ok_or_else(damaged)?;
        if (!checksum(&saved[..saved.len() - sum.len()]).ct_eq(sum)).into() {
            return Err(damaged());
        }
        let rest = rest.strip_prefix(&wire::id(server.as_bytes()));
        let rest = rest.ok_or_else(|| refuse("it was made for another server"))?;
        let (secret, public) = rest.split_first_chunk::<N>().ok_or_else(damaged)?;
        let secret = SecretKey::from_bytes(secret).ok_or_else(damaged)?;
        let (_, preset) = Reader::open(MessageType::EvaluationKeys, public)?;
        wire::Keys::read(public, preset)?;
        Ok(Self::new(preset, secret, public.to_vec()))
    }
}

impl Preset {
    /// Each preset that has evaluation keys of its own, with the name of its key file for the
    /// origin `server`.
    pub fn key_files(server: &str) -> impl Iterator<Item = (Self, String)> + use<> {
        let stem = hex::encode(&wire::id(server.as_bytes())[..16]);
        let presets = Self::ALL.into_iter().filter(|&preset| preset.key_preset() == preset);
        presets.map(move |preset| (preset, format!("{stem}-{preset}.key")))
    }
}

fn checksum(content: &[u8]) -> [u8; 32] {
    // The hasher buffers its input, which holds the secret.
    Zeroizing::new(blake3::Hasher::new()).update(content).finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "https://pir.example:443";

    fn pair() -> KeyPair {
        KeyPair::generate(Preset::Compact, [1; 32], &mut Sampler::seeded(2))
    }

    /// A file of version 1, put together as the docs describe it.
    fn version_1(secret: &[u8], public: &[u8]) -> Vec<u8> {
        let server = blake3::hash(SERVER.as_bytes());
        let content = [&b"GPIRKEYS\x01\x00"[..], server.as_bytes(), secret, public].concat();
        [&content[..], blake3::hash(&content).as_bytes()].concat()
    }

    #[test]
    fn version_1_is_written_and_read() {
        let secret: Vec<u8> = Sampler::seeded(2).ternary(N).iter().map(|s| (s + 1) as u8).collect();
        let pair = pair();
        let file = version_1(&secret, &pair.public);
        assert!(*pair.save(SERVER).unwrap() == file);

        let restored = KeyPair::restore(&file, SERVER).unwrap();
        assert_eq!((restored.preset, restored.id), (Preset::Compact, pair.id));
        assert!(*restored.secret().unwrap().to_bytes() == secret);
    }

    #[test]
    fn a_file_that_is_altered_or_misplaced_is_refused() {
        let pair = pair();
        let file = pair.save(SERVER).unwrap().to_vec();
        let flipped = |at: usize| {
            let mut file = file.clone();
            file[at] ^= 2;
            file
        };
        let cases = [
            (vec![], "not a gpir key file"),
            (flipped(8), "it has version 3"),
            (flipped(100), "damaged"),
            (flipped(file.len() / 2), "damaged"),
            (file[..20].to_vec(), "damaged"),
            (file[..file.len() - 1].to_vec(), "damaged"),
            (version_1(&[3; N], &pair.public), "damaged"),
            (version_1(&[1; N], &pair.public[..1000]), "malformed keys"),
        ];
        let problem =
            |file: &[u8], server| KeyPair::restore(file, server).err().unwrap().to_string();
        for (file, expected) in cases {
            assert!(problem(&file, SERVER).contains(expected), "{expected}");
        }
        assert!(problem(&file, "https://other.example:443").contains("another server"));
    }
}
