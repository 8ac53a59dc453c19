#!/usr/bin/env bash
# Lay out Debian's WordNet 3.0 so that nltk finds it with NLTK_DATA=DIR, without nltk.download.
set -euo pipefail

if [[ $# -ne 1 || -z $1 || $1 == -* ]]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi
source=/usr/share/wordnet
target=$1/corpora/wordnet

if [[ ! -f $source/data.noun || ! -f $source/index.sense ]]; then
    as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends wordnet-base wordnet-sense-index
fi

# Real copies: nltk refuses a link that leads out of its data folder.
mkdir -p "$target"
cp --dereference --remove-destination \
    "$source"/{data,index}.{adj,adv,noun,verb} "$source"/{adj,adv,noun,verb}.exc \
    "$source"/{index.sense,cntlist.rev} "$target"

# Debian omits `lexnames`: number, name and category of each file, in the order of lexnames(5WN).
names=(
    adj.{all,pert} adv.all
    noun.{Tops,act,animal,artifact,attribute,body,cognition,communication,event,feeling,food}
    noun.{group,location,motive,object,person,phenomenon,plant,possession,process,quantity}
    noun.{relation,shape,state,substance,time}
    verb.{body,change,cognition,communication,competition,consumption,contact,creation}
    verb.{emotion,motion,perception,possession,social,stative,weather}
    adj.ppl
)
declare -A category=([noun]=1 [verb]=2 [adj]=3 [adv]=4)
for i in "${!names[@]}"; do
    printf '%02d\t%s\t%d\n' "$i" "${names[i]}" "${category[${names[i]%%.*}]}"
done >"$target/lexnames"
