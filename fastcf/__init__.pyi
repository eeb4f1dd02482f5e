# The public names. `__init__.py` imports each from here on first use, and type checkers read it too.

from . import kernels as kernels
from . import reference as reference
from .data.generator import demo as demo
from .data.generator import generate as generate
from .data.ranking import Ranking as Ranking
from .data.ratings import Ratings as Ratings
from .distributed.reading import Parts as Parts
from .distributed.recommend import write_recommendations as write_recommendations
from .distributed.similarity import write_similarity as write_similarity
from .errors import InputError as InputError
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.evaluate import evaluate_users as evaluate_users
from .evaluation.splits import kfold as kfold
from .evaluation.splits import split as split
from .io.reading import read as read
from .model_selection.compare import compare as compare
from .model_selection.defaults import fit as fit
from .model_selection.tune import tune as tune
from .models.als import ALS as ALS
from .models.base import ExplicitRecommender as ExplicitRecommender
from .models.base import Recommender as Recommender
from .models.baselines import Bias as Bias
from .models.baselines import Popular as Popular
from .models.ease import EASE as EASE
from .models.knn import ItemKNN as ItemKNN
from .models.knn import UserKNN as UserKNN
from .models.next_item import NextItem as NextItem
from .models.params import Span as Span
from .models.registry import load as load
from .models.registry import updating as updating
from .models.scorers.base import Scorer as Scorer
from .models.scorers.queries import Queries as Queries
from .models.transfer.cmf import CMF as CMF
from .models.transfer.cst import CST as CST
from .models.transfer.rmgm import RMGM as RMGM
from .models.transfer.ust import UST as UST
from .models.trending.model import Trending as Trending
from .neighbors import similarity as similarity
from .runtime.progress_bar import progress as progress

__version__: str
