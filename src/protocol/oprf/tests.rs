//! The OPRF against the test vectors of RFC 9497, appendix A.1.2, and against bad messages.

use super::*;
use crate::Error;
use crate::rlwe::sample::Sampler;
use rand_core::{CryptoRng, RngCore};

const PUBLIC_KEY: &str = "c803e2cc6b05fc15064549b5920659ca4a77b2cca6f04f6b357009335476ad4e";
const INPUTS: [&[u8]; 2] = [&[0], &[0x5a; 17]];
const OUTPUTS: [&str; 2] = [
    "b58cfbe118e0cb94d79b5fd6a6dafb98764dff49c14e1770b566e42402da1a7d\
     a4d8527693914139caee5bd03903af43a491351d23b430948dd50cde10d32b3c",
    "8a9a2f3c7f085b65933594309041fc1898d42d0858e59f90814ae90571a6df60\
     356f4610bf816f27afdd84f47719e480906d27ecd994985890e5f539e7ea74b6",
];
/// The vectors' random scalars. Each takes its blinds from the start, and the next for its proof.
const SCALARS: [&str; 3] = [
    "64d37aed22a27f5191de1c1d69fadb899d8862b58eb4220029e036ec4c1f6706",
    "222a5e897cf59db8145db8d16e597e8facb80ae7d4e26d9881aa6f61d645fc0e",
    "419c4f4f5052c53c45f3da494d2b67b220d02118e0857cdbcf037f9ea84bbe0c",
];

/// Gives [`SCALARS`] in turn, each as the 64 bytes from which a scalar is drawn.
struct FixedScalars(usize);

impl RngCore for FixedScalars {
    fn next_u32(&mut self) -> u32 {
        rand_core::impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        rand_core::impls::next_u64_via_fill(self)
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        hex::decode_to_slice(format!("{:0<128}", SCALARS[self.0]), bytes).unwrap();
        self.0 += 1;
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), rand_core::Error> {
        self.fill_bytes(bytes);
        Ok(())
    }
}

impl CryptoRng for FixedScalars {}

fn key() -> OprfKey {
    OprfKey::derive([0xa3; 32].into(), b"test key")
}

fn blind(inputs: &[&[u8]], rng: &mut impl rand_core::CryptoRngCore) -> Blinding {
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.to_vec()));
    Blinding::new(key().public_key(), inputs.into(), rng)
}

#[test]
fn messages_and_outputs_are_those_of_the_rfc() {
    let vectors = [
        (
            0..1,
            "863f330cc1a1259ed5a5998a23acfd37fb4351a793a5b3c090b642ddc439b945",
            "aa8fa048764d5623868679402ff6108d2521884fa138cd7f9c7669a9a014267e",
            "ddef93772692e535d1a53903db24367355cc2cc78de93b3be5a8ffcc6985dd06\
             6d4346421d17bf5117a2a1ff0fcb2a759f58a539dfbe857a40bce4cf49ec600d",
        ),
        (
            1..2,
            "cc0b2a350101881d8a4cba4c80241d74fb7dcbfde4a61fde2f91443c2bf9ef0c",
            "60a59a57208d48aca71e9e850d22674b611f752bed48b36f7a91b372bd7ad468",
            "401a0da6264f8cf45bb2f5264bc31e109155600babb3cd4e5af7d181a2c9dc0a\
             67154fabf031fd936051dec80b0b6ae29c9503493dde7393b722eafdf5a50b02",
        ),
        (
            0..2,
            "863f330cc1a1259ed5a5998a23acfd37fb4351a793a5b3c090b642ddc439b945\
             90a0145ea9da29254c3a56be4fe185465ebb3bf2a1801f7124bbbadac751e654",
            "aa8fa048764d5623868679402ff6108d2521884fa138cd7f9c7669a9a014267e\
             cc5ac221950a49ceaa73c8db41b82c20372a4c8d63e5dded2db920b7eee36a2a",
            "cc203910175d786927eeb44ea847328047892ddf8590e723c37205cb74600b0a\
             5ab5337c8eb4ceae0494c2cf89529dcf94572ed267473d567aeed6ab873dee08",
        ),
    ];
    assert_eq!(key().public_key().to_string(), PUBLIC_KEY);
    for (batch, blinded, evaluated, proof) in vectors {
        let (inputs, rng) = (&INPUTS[batch.clone()], &mut FixedScalars(0));
        let blinding = blind(inputs, rng);
        assert_eq!(
            hex::encode(&blinding.request),
            format!("4750495201000701{PUBLIC_KEY}{blinded}")
        );
        let reply = key().evaluate_with(&blinding.request, rng).unwrap();
        assert_eq!(hex::encode(&reply), format!("4750495201000801{evaluated}{proof}"));
        let outputs = blinding.finalize(&reply).unwrap();
        assert!(outputs.iter().map(|output| hex::encode(&output[..])).eq(OUTPUTS[batch].to_vec()));
        assert!(inputs.iter().map(|input| key().raw_output(input)).eq(outputs));
        let traffic_bytes = (blinding.request.len() + reply.len()) as u64;
        assert_eq!(messages::traffic_bytes(inputs.len()), traffic_bytes);
    }
}

#[test]
fn equal_inputs_are_blinded_apart_and_every_proof_is_fresh() {
    let blinding = blind(&[b"same", b"same"], &mut Sampler::new().unwrap());
    let blinded = messages::read_request(&blinding.request, key().public_key()).unwrap();
    assert_ne!(blinded[0], blinded[1]);
    let replies = [(); 2].map(|()| key().evaluate(&blinding.request).unwrap());
    assert_ne!(replies[0], replies[1]);
    for reply in replies {
        assert!(blinding.finalize(&reply).unwrap() == vec![key().raw_output(b"same"); 2]);
    }
}

#[test]
fn no_change_to_a_reply_is_accepted() {
    let blinding = blind(&INPUTS, &mut Sampler::seeded(1));
    let reply = key().evaluate_with(&blinding.request, &mut Sampler::seeded(2)).unwrap();
    let kind = |reply: &[u8]| blinding.finalize(reply).map(drop).unwrap_err().kind();
    for at in 0..reply.len() {
        let mut changed = reply.clone();
        changed[at] ^= 1 << (at % 8);
        assert_eq!([kind(&changed), kind(&reply[..at])], ["malformed"; 2], "{at}");
    }
    assert_eq!(kind(&[&reply[..], &[0]].concat()), "malformed");
    let mut swapped = reply;
    swapped[8..72].rotate_left(32);
    assert!(matches!(blinding.finalize(&swapped), Err(Error::OprfProof)));
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let (key, valid) = (key(), key().public_key().to_bytes());
    let request = |elements: &[[u8; 32]]| messages::write_request(key.public_key(), elements);
    let largest = request(&[valid; MAX_OPRF_ELEMENTS]);
    assert_eq!(largest.len(), OprfKey::MAX_REQUEST_BYTES);
    assert_eq!(key.count_elements(&largest).unwrap(), MAX_OPRF_ELEMENTS);
    let mut other_suite = request(&[valid]);
    other_suite[7] = 2;
    let refused = [
        (request(&[]), "from 1 to 1024 elements"),
        (request(&[valid; MAX_OPRF_ELEMENTS + 1]), "from 1 to 1024 elements"),
        (largest[..73].to_vec(), "from 1 to 1024 elements"),
        (largest[..39].to_vec(), "cut short"),
        (other_suite, "suite 2 is unknown"),
        // The identity, and an encoding that is not canonical.
        (request(&[valid, [0; 32]]), "not a valid point"),
        (request(&[[0xff; 32]]), "not a valid point"),
    ];
    for (request, cause) in refused {
        let error = key.evaluate(&request).unwrap_err().to_string();
        assert!(error.starts_with("malformed OPRF request") && error.contains(cause), "{error}");
    }
    let other = OprfKey::generate().unwrap();
    assert!(matches!(other.count_elements(&largest), Err(Error::StaleLayout)));
    assert!(matches!(other.evaluate(&largest), Err(Error::StaleLayout)));
}

#[test]
fn a_public_key_is_read_as_people_paste_it() {
    let pasted = format!(" {}\r\n", PUBLIC_KEY.to_uppercase());
    assert_eq!(pasted.parse::<OprfPublicKey>().unwrap(), key().public_key());
    for text in ["", &PUBLIC_KEY[2..], &"0".repeat(64), &"f".repeat(64), &"é".repeat(32)] {
        assert_eq!(text.parse::<OprfPublicKey>().unwrap_err().kind(), "usage", "{text}");
    }
}
