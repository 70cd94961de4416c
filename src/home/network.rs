//! What a home remembers of the one network that it belongs to.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::net::{Invitation, Member, NetworkId, NodeId};
use crate::store::files::{self, Versioned};

impl Versioned for Invitation {}
impl Versioned for Vec<Member> {}

pub(crate) struct Network {
    pub(super) folder: PathBuf,
}

impl Network {
    /// The invitation that the home joined with. One that started the network has no addresses.
    pub fn invitation(&self) -> Result<Invitation> {
        files::load(&self.folder.join("invitation"))?.ok_or(Error::NoNetwork)
    }

    /// `None` if the home is in no network.
    pub fn id(&self) -> Option<NetworkId> {
        Some(self.invitation().ok()?.secret.network_id())
    }

    /// Starts a network if the home is in none.
    pub fn invitation_or_new(&self) -> Result<Invitation> {
        files::load_or_create(&self.folder.join("invitation"), || Invitation::new(Vec::new()))
    }

    /// Whether the home is in this network already. Fails if it is in another that has other members.
    pub fn is_in(&self, invitation: &Invitation, own: Option<NodeId>) -> Result<bool> {
        match self.invitation() {
            Ok(held) if held.secret == invitation.secret => Ok(true),
            Ok(held) if !held.addresses.is_empty() || self.members().iter().any(|member| Some(member.id) != own) => {
                Err(Error::OtherNetwork)
            }
            Ok(_) | Err(Error::NoNetwork) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn join(&self, invitation: &Invitation, members: &[Member]) -> Result<()> {
        files::save(&self.folder.join("invitation"), invitation)?;
        self.save_members(members);
        Ok(())
    }

    pub fn forget(&self) -> Result<()> {
        files::remove(&self.folder)
    }

    pub fn members(&self) -> Vec<Member> {
        files::load_hint(&self.folder.join("members")).unwrap_or_default()
    }

    pub fn save_members(&self, members: &[Member]) {
        files::save_hint(&self.folder.join("members"), &members.to_vec());
    }
}
