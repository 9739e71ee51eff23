from .buffers import HeldReplayBuffer as HeldReplayBuffer
from .hjdqn import HJDQN as HJDQN
from .prioritized import PrioritizedReplayBuffer as PrioritizedReplayBuffer
from .published import PublishedHJDQN as PublishedHJDQN
from .settings import ControlStep as ControlStep
from .settings import Exploration as Exploration
from .settings import Update as Update
