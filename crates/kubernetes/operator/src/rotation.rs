//! Going from one authority to another, with no moment at which a client or a shard trusts neither.
//!
//! The new one is first only trusted. After the overlap it signs, and the old one is only trusted.
//! After another the old one is gone.

use std::time::{Duration, SystemTime};

use crate::{
    pki::{Authority, Pair},
    secrets::Data,
};

#[derive(Clone)]
pub struct Rotation {
    signer: Pair,
    /// The certificate that is trusted besides the signer's, and since when.
    other: Option<(String, SystemTime)>,
}

impl Rotation {
    /// The first authority signs at once.
    pub fn read(data: &Data, wanted: &Pair) -> Self {
        let since =
            || Some(data.text("other.since")?.parse::<k8s_openapi::jiff::Timestamp>().ok()?.into());
        let signer = data.pair("tls").filter(Pair::can_serve).unwrap_or_else(|| wanted.clone());
        Self { signer, other: data.text("other.crt").zip(since()) }
    }

    pub fn to_data(&self) -> anyhow::Result<Data> {
        let mut data = Data::default();
        data.set_pair("tls", &self.signer);
        if let Some((certificate, since)) = &self.other {
            data.set("other.crt", certificate);
            data.set("other.since", k8s_openapi::jiff::Timestamp::try_from(*since)?.to_string());
        }
        Ok(data)
    }

    pub fn advance(self, wanted: Pair, overlap: Duration, now: SystemTime) -> Self {
        let Self { signer, other } = self;
        let is_over = other.as_ref().is_some_and(|(_, since)| *since + overlap <= now);
        if signer.key == wanted.key {
            Self { signer: wanted, other: other.filter(|_| !is_over) }
        } else if other.as_ref().is_none_or(|(certificate, _)| *certificate != wanted.certificate) {
            Self { signer, other: Some((wanted.certificate, now)) }
        } else if is_over {
            Self { signer: wanted, other: Some((signer.certificate, now)) }
        } else {
            Self { signer, other }
        }
    }

    pub fn next_step_in(&self, overlap: Duration, now: SystemTime) -> Duration {
        let left = |(_, since): &(_, SystemTime)| {
            (*since + overlap).duration_since(now).unwrap_or_default()
        };
        self.other.as_ref().map_or(Duration::MAX, left)
    }

    pub fn authority(&self) -> Authority {
        let other = self.other.as_ref().map_or("", |(certificate, _)| certificate);
        let trusted = [self.signer.certificate.trim_end(), "\n", other].concat();
        Authority { signer: self.signer.clone(), trusted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_authority_is_trusted_before_it_signs_and_the_old_one_after() {
        let (start, hour) = (SystemTime::now(), Duration::from_hours(1));
        let [old, new] = [(); 2].map(|()| Authority::keep_or_renew(None, start).unwrap().signer);
        let mut data = Rotation::read(&Data::default(), &old).to_data().unwrap();
        let steps = [0, 1, 2, 3, 4].map(|hours| {
            let rotation =
                Rotation::read(&data, &new).advance(new.clone(), 2 * hour, start + hours * hour);
            data = rotation.to_data().unwrap();
            let Authority { signer, trusted } = rotation.authority();
            (signer == new, [&old, &new].map(|it| trusted.contains(it.certificate.trim_end())))
        });
        let both = [true; 2];
        assert_eq!(
            steps,
            [(false, both), (false, both), (true, both), (true, both), (true, [false, true])]
        );
    }
}
