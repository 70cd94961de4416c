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
        let path = self.folder.join("invitation");
        let advice = || "`spinney join INVITATION` writes it again, and any member can print one".to_owned();
        match files::load(&path).map_err(|error| error.advising(advice))? {
            Some(invitation) => Ok(invitation),
            None if self.members().is_empty() => Err(Error::NoNetwork),
            None => Err(Error::LostFile { path, advice: advice() }),
        }
    }

    /// `None` if the home is in no network.
    pub fn id(&self) -> Option<NetworkId> {
        Some(self.invitation().ok()?.secret.network_id())
    }

    /// Starts a network if the home is in none.
    pub fn invitation_or_new(&self) -> Result<Invitation> {
        match self.invitation() {
            Err(Error::NoNetwork) => {
                files::load_or_create(&self.folder.join("invitation"), || Invitation::new(Vec::new()))
            }
            held => held,
        }
    }

    /// Whether the home is in this network already. Fails if it is in another that has other members.
    pub fn is_in(&self, invitation: &Invitation, own: Option<NodeId>) -> Result<bool> {
        match self.invitation() {
            Ok(held) if held.secret == invitation.secret => Ok(true),
            Ok(held) if !held.addresses.is_empty() || self.members().iter().any(|member| Some(member.id) != own) => {
                Err(Error::OtherNetwork)
            }
            Ok(_) | Err(Error::NoNetwork | Error::LostFile { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn join(&self, invitation: &Invitation, members: &[Member]) -> Result<()> {
        files::save(&self.folder.join("invitation"), invitation)?;
        self.save_members(members);
        Ok(())
    }

    pub fn forget(&self) -> Result<()> {
        // Members without an invitation would look like damage.
        files::remove(&self.folder.join("members"))?;
        files::remove(&self.folder)
    }

    pub fn members(&self) -> Vec<Member> {
        files::load_hint(&self.folder.join("members")).unwrap_or_default()
    }

    pub fn save_members(&self, members: &[Member]) {
        // A publish may end after another command has left the network.
        if self.folder.join("invitation").exists() {
            files::save_hint(&self.folder.join("members"), &members.to_vec());
        }
    }
}
