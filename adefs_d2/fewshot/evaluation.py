"""Few-shot evaluation of a frozen model: the one implementation behind the hook and the tool."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import torch
from detectron2.config import CfgNode
from torch import Tensor

from adefs_d2.benchmark.folder import SUBSETS, Benchmark
from adefs_d2.common.files import sha256
from adefs_d2.common.seeds import generator
from adefs_d2.data.label_space import limit_per_class
from adefs_d2.data.samplers import Episodes
from adefs_d2.evaluation.metrics import summarise_trials
from adefs_d2.evaluation.results import ResultRow, SupportDraws
from adefs_d2.fewshot.all_ways import choose_penalty, evaluate_draws
from adefs_d2.fewshot.classifiers import CLASSIFIERS, Classifier
from adefs_d2.fewshot.classifiers.prior import embed_classes, phrases_of
from adefs_d2.fewshot.draws import Draws, draw_supports
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.fewshot.episodes import score_episodes
from adefs_d2.fewshot.extraction import extract, frozen
from adefs_d2.fewshot.long_tail import evaluate_all_classes
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.encoders import RegionEncoder, load_encoders
from adefs_d2.modeling.encoders.siglip import is_siglip
from adefs_d2.modeling.episodic_heads import EpisodicROIHeads
from adefs_d2.modeling.metric_heads import PrototypicalHead


class FewShotEvaluation:
    """Extracts a subset's features when first needed. Every process must make the same calls."""

    def __init__(self, cfg: CfgNode, model: RegionClassifier, benchmark: Benchmark) -> None:
        self.cfg, self.model, self.benchmark, self.settings = cfg, model, benchmark, cfg.FEWSHOT
        self.uses_attributes = model.roi_heads.uses_attributes
        self.saved_draws: list[SupportDraws] = []
        self.notes: list[str] = []  # why rows are missing
        self._embeddings: dict[str, Embeddings] = {}
        self._classifiers: dict[tuple[str, int | None], Classifier] = {}
        self._name_vectors: dict[str, dict[int, Tensor]] = {}  # by split, then class

    @cached_property
    def encoders(self) -> list[RegionEncoder]:
        """Those of MODEL.ENCODERS, if a classifier uses them."""
        is_used = any(CLASSIFIERS[name].uses_encoders for name in self.settings.CLASSIFIERS)
        encoders = load_encoders(self.cfg.MODEL.ENCODERS if is_used else [])
        return [encoder.to(self.model.device) for encoder in encoders]

    def embeddings(self, subset: str) -> Embeddings:
        """The features of one of the benchmark's subsets."""
        if subset not in self._embeddings:
            limit = self.settings.BASE_PER_CLASS if subset == "base_train" else 0
            regions = self.benchmark.regions_in(subset)
            regions = limit_per_class(self.benchmark, regions, limit, self.settings.SEED)
            encoders = self.encoders if subset.startswith("novel") else []
            embeddings = extract(self.cfg, self.model, self.benchmark, regions, encoders)
            self._embeddings[subset] = embeddings
        return self._embeddings[subset]

    def inputs(self, kind: type[Classifier], split: str, draws: Draws) -> Embeddings:
        """A novel split's features, with a prior over the classes of `draws` if `kind` uses one."""
        embeddings = self.embeddings(split)
        if not kind.uses_names:
            return embeddings
        siglip = next(filter(is_siglip, embeddings.encoded))
        if split not in self._name_vectors:
            classes = enumerate(self.benchmark.categories)
            phrases = {n: phrases_of(item.name) for n, item in classes if item.split == split}
            vectors = embed_classes(siglip, list(phrases.values())).to(self.model.device)
            self._name_vectors[split] = dict(zip(phrases, vectors, strict=True))
        names = torch.stack([self._name_vectors[split][number] for number in draws.categories])
        return replace(embeddings, prior=embeddings.encoded[siglip] @ names.T)

    def draws(self, split: str, shots: int) -> Draws:
        """The support sets of a novel split."""
        regions = self.benchmark.regions_in(split)
        trials = self.settings.TRIALS if shots else 1
        return draw_supports(self.benchmark, regions, shots, trials, self.settings.SEED)

    def classifier(self, name: str, shots: int) -> Classifier:
        """Ready to fit: trained on the base classes, or with its penalty chosen on novel-val."""
        kind = CLASSIFIERS[name]
        key = name, None if kind.learns_from_base else shots
        if key not in self._classifiers:
            ready = self._learned(kind) if kind.learns_from_base else self._tuned(kind, shots)
            self._classifiers[key] = ready
        return self._classifiers[key]

    def _learned(self, kind: type[Classifier]) -> Classifier:
        classifier, base = kind(), self.embeddings("base_train")
        labels = torch.from_numpy(self.benchmark.regions["category"][base.regions]).long()
        classifier.learn(base.query, labels, self.settings.LEARNING_STEPS, self.settings.SEED)
        return classifier

    def _tuned(self, kind: type[Classifier], shots: int) -> Classifier:
        validation = self.draws("novel_val", shots)
        if self.settings.TUNE and len(kind.penalties) > 1 and len(validation.categories) > 1:
            inputs = self.inputs(kind, "novel_val", validation)
            return kind(choose_penalty(kind, inputs, validation))
        return kind()

    def rows(self, split: str, episodes: int) -> list[ResultRow]:
        """Results for one novel split, with this many episodes beside the all-ways protocols."""
        rows: list[ResultRow] = []
        if len(self.benchmark.regions_in(split)):
            fitted = [name for name in self.settings.CLASSIFIERS if CLASSIFIERS[name].uses_examples]
            unfitted = [name for name in self.settings.CLASSIFIERS if name not in fitted]
            with frozen(self.model):
                for shots in self.settings.SHOTS:
                    rows += self._all_ways_rows(split, shots, fitted) if fitted else []
                    rows += self._episode_rows(split, shots, episodes) if episodes else []
                rows += self._all_ways_rows(split, 0, unfitted) if unfitted else []
        return rows

    def _row(
        self, split: str, protocol: str, classifier: str, ways: int, shots: int, **figures: Any
    ) -> ResultRow:
        facts = {
            "split": split,
            "protocol": protocol,
            "classifier": classifier,
            "ways": ways,
            "shots": shots,
            "seed": self.settings.SEED,
            "novel_attributes": self.uses_attributes,
        }
        return msgspec.convert(facts | figures, ResultRow)

    def _left_out(self, split: str, kept: set[int]) -> list[str]:
        classes = enumerate(self.benchmark.categories)
        return [item.name for index, item in classes if item.split == split and index not in kept]

    def _all_ways_rows(self, split: str, shots: int, names: list[str]) -> Iterator[ResultRow]:
        draws = self.draws(split, shots)
        if len(draws.categories) < 2:
            self.notes.append(
                f"There are no {shots}-shot rows for {split}: fewer than two of its classes have "
                f"more than {shots} regions. Lower FEWSHOT.SHOTS, or raise build's --novel-min."
            )
            return
        support_ids = draws.region_ids[draws.support].tolist()
        self.saved_draws.append(SupportDraws(draws.key, draws.class_ids, support_ids))
        for name in names:
            classifier = self.classifier(name, shots)
            inputs = self.inputs(type(classifier), split, draws)
            for protocol, figures in evaluate_draws(classifier, inputs, draws).items():
                yield self._row(
                    split,
                    protocol,
                    name,
                    len(draws.class_ids),
                    shots,
                    novel_names=classifier.uses_names,
                    penalty=classifier.penalty,
                    draws=draws.key,
                    left_out=self._left_out(split, set(draws.categories)),
                    **figures,
                )

    def _episode_rows(self, split: str, shots: int, count: int) -> Iterator[ResultRow]:
        settings, heads = self.cfg.EPISODES, self.model.roi_heads
        rows = self.benchmark.regions[self.benchmark.regions_in(split)]
        sampler = Episodes(rows["category"], settings.WAYS, shots + settings.QUERIES, split)
        episodes = sampler.draw(count, generator(self.settings.SEED, "episodes", split))
        kept = set(rows["category"].tolist()) - set(sampler.left_out.tolist())
        name, head = (
            (settings.HEAD, heads.metric_head)
            if isinstance(heads, EpisodicROIHeads)
            else ("prototypical", PrototypicalHead())
        )
        embeddings = self.embeddings(split)
        variants = {name: embeddings}
        if self.uses_attributes:  # the control: the same attention, with the attributes withheld
            self_guided = Embeddings(embeddings.regions, embeddings.query, embeddings.query)
            variants[f"{name}_no_attributes"] = self_guided
        for label, variant in variants.items():
            yield self._row(
                split,
                "episodes",
                label,
                settings.WAYS,
                shots,
                novel_attributes=self.uses_attributes and variant is embeddings,
                queries=settings.QUERIES,
                draws=sha256(rows["id"][episodes].tobytes())[:16],
                left_out=self._left_out(split, kept),
                **summarise_trials(score_episodes(head, variant, episodes, shots)),
            )

    def all_classes_row(self) -> ResultRow:
        """The long-tail protocol of the paper's Table 4."""
        settings, shots = self.settings, max(self.settings.SHOTS)
        subsets = {s: self.embeddings(s) for s in SUBSETS if len(self.benchmark.regions_in(s))}
        draws = {split: self.draws(split, shots) for split in subsets if "novel" in split}
        classes, figures = evaluate_all_classes(
            self.benchmark, subsets, draws, settings.LEARNING_STEPS, settings.SEED
        )
        return self._row(
            "all",
            "all_classes",
            "linear",
            len(classes),
            shots,
            novel_attributes=False,
            draws=sha256("".join(item.key for item in draws.values()).encode())[:16],
            left_out=[name for split in draws for name in self._left_out(split, set(classes))],
            **figures,
        )
