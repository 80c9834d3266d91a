//! The client's half of the OPRF: RFC 9497's `Blind` and `Finalize`, for a batch.

use super::{OprfPublicKey, RawOutput, Suite, messages};
use crate::protocol::wire::MessageType;
use crate::{Error, Result};
use rand_core::CryptoRngCore;
use voprf::{EvaluationElement, Proof, VoprfClient};
use zeroize::Zeroizing;

/// A request of blinded inputs, with the secrets that unblind its reply.
pub struct Blinding {
    public_key: OprfPublicKey,
    inputs: Zeroizing<Vec<Vec<u8>>>,
    blinds: Vec<VoprfClient<Suite>>,
    pub request: Vec<u8>,
}

impl Blinding {
    /// Each input gets a blind of its own, so equal inputs give unrelated elements. There must be
    /// from 1 to `MAX_OPRF_ELEMENTS` inputs, each of 1 to 65,535 bytes.
    pub fn new(
        public_key: OprfPublicKey,
        inputs: Zeroizing<Vec<Vec<u8>>>,
        rng: &mut impl CryptoRngCore,
    ) -> Self {
        let (mut blinds, mut blinded) = (Vec::with_capacity(inputs.len()), Vec::new());
        for input in inputs.iter() {
            let result = VoprfClient::<Suite>::blind(input, rng).expect("its length is valid");
            blinds.push(result.state);
            blinded.push(result.message.serialize().into());
        }
        Self { public_key, inputs, blinds, request: messages::write_request(public_key, &blinded) }
    }

    /// Verifies a reply's proof, and gives each input's output. Whether that fails does not depend
    /// on the inputs, since the proof is about the blinded elements alone.
    pub fn finalize(&self, reply: &[u8]) -> Result<Vec<RawOutput>> {
        let (evaluated, proof) = messages::read_reply(reply, self.blinds.len())?;
        let decode = EvaluationElement::<Suite>::deserialize;
        let evaluated = messages::decode_elements(MessageType::OprfReply, evaluated, decode)?;
        let outputs = Proof::deserialize(proof).and_then(|proof| {
            let (inputs, key) = (&*self.inputs, self.public_key.element());
            let mut outputs = Vec::with_capacity(inputs.len());
            for output in
                VoprfClient::batch_finalize(inputs, &self.blinds, &evaluated, &proof, key)?
            {
                outputs.push(RawOutput::new(output?.into()));
            }
            Ok(outputs)
        });
        outputs.map_err(|_| Error::OprfProof)
    }
}
